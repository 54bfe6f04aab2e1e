"""The sweep's products, convolutions, pools and attention."""

import math
from typing import Any

from .. import computations
from ..problem import Input, Problem, Size
from .draw import Draw

__all__ = ["FAMILIES"]


def _activated(draw: Draw) -> tuple[str, Any]:
    """Give the name of an ONNX operator, and PyTorch's function of the module and a tensor."""
    return draw.one(
        ("Identity", lambda torch, x: x),
        ("Relu", lambda torch, x: x.relu_()),
        ("Gelu", lambda torch, x: torch.nn.functional.gelu(x)),
    )


def linear(draw: Draw) -> Problem:
    shape, columns, (name, activate) = draw.tokens(), draw.width(), _activated(draw)
    weights = [Input([shape[-1], columns], is_weight=True), Input([columns], is_weight=True)]
    return Problem(
        f"linear {name}",
        [Input(shape), *weights],
        f"P = MatMul(A, B) S = Add(P, C) Y = {name}(S)",
        lambda torch, x, w, b: activate(torch, torch.nn.functional.linear(x, w.T, b)),
        (lambda x, w, b: x @ w + b) if name == "Identity" else None,
        operations=2 * math.prod(shape) * columns,
    )


def matmul(draw: Draw) -> Problem:
    sizes = (8, 32, 64, 100, 128, 256, 500, 1000, 2048)
    rows, depth, columns = (Size(draw.size(*sizes), name) for name in ("m", "k", "n"))
    dtype = draw.dtype()
    return computations.matmul(
        Input([rows, depth], dtype, order=draw.order()),
        Input([depth, columns], dtype, order=draw.order()),
    )


def uneven_matmul(draw: Draw) -> Problem:
    long: int = Size(draw.size(1000, 4096, 50_000), "n")
    short, other = draw.size(2, 8, 32), draw.size(2, 8, 32)
    width, dtype = draw.width(), draw.dtype()
    left, right = draw.one(
        ([long, width], [width]),
        ([long], [long, width]),
        ([short, long], [long, other]),
        ([long, short], [short, other]),
    )
    return computations.matmul(Input(left, dtype), Input(right, dtype))


def batched_matmul(draw: Draw) -> Problem:
    batch, dtype = Size(draw.size(4, 12, 32, 256, 2048), "batch"), draw.dtype()
    rows, depth, columns = (draw.size(4, 16, 49, 64, 128, 197) for _ in range(3))
    return computations.matmul(
        Input([batch, rows, depth], dtype), Input([batch, depth, columns], dtype)
    )


def integer_matmul(draw: Draw) -> Problem:
    shape, columns = draw.tokens(), draw.width()
    return Problem(
        "integer matmul",
        # Weights of 7 bits, as quantizers make for CPUs without VNNI, where the peers saturate.
        [
            Input(shape, "uint8", bounds=(0, 256)),
            Input([shape[-1], columns], "int8", True, (-64, 64)),
        ],
        "Y = MatMulInteger(A, B)",
        lambda torch, a, b: (a.double() @ b.double()).int(),
        operations=2 * math.prod(shape) * columns,
    )


def _convolution(draw: Draw, shape: list[int], outputs: int, size: int, groups: int) -> Problem:
    rank, (name, activate) = len(shape) - 2, _activated(draw)
    stride, dilation = draw.one((1, 1), (1, 1), (1, 1), (2, 1), (2, 1), (1, 1 + (size == 3)))
    margin, filters = size // 2 * dilation, [outputs, shape[1] // groups, *[size] * rank]
    options = f"strides = {[stride] * rank}, pads = {[margin] * 2 * rank}, group = {groups}"
    return Problem(
        f"conv stride {stride} dilation {dilation} {name}",
        [Input(shape), Input(filters, is_weight=True), Input([outputs], is_weight=True)],
        f"S = Conv<{options}, dilations = {[dilation] * rank}>(A, B, C) Y = {name}(S)",
        lambda torch, *tensors: activate(
            torch, getattr(torch, f"conv{rank}d")(*tensors, stride, margin, dilation, groups)
        ),
        operations=2 * shape[0] * math.prod([*shape[2:], *filters]) / stride**rank,
    )


def convolution(draw: Draw) -> Problem:
    return _convolution(draw, draw.image(), draw.channels(), draw.one(1, 1, 3, 3, 3, 5), 1)


def rarer_convolution(draw: Draw) -> Problem:
    kind, size, outputs = draw.randrange(4), draw.one(3, 3, 5, 7), draw.channels()
    if kind == 0:
        return _convolution(draw, [draw.batch(), 3, *draw.sides()], min(outputs, 96), size, 1)
    if kind == 1:
        groups, each = draw.one(2, 4, 32), draw.size(4, 8, 32)
        shape = [draw.batch(), groups * each, *draw.sides()]
        return _convolution(draw, shape, shape[1], 3, groups)
    return _convolution(
        draw, draw.image(1 if kind == 2 else 3), outputs, size if kind == 2 else 3, 1
    )


def depthwise_convolution(draw: Draw) -> Problem:
    shape = draw.image()
    return _convolution(draw, shape, shape[1], draw.one(3, 3, 5, 7), shape[1])


def transposed_convolution(draw: Draw) -> Problem:
    shape, size = draw.image(rank := draw.one(1, 2, 2)), draw.one(2, 3, 4)
    filters, margin = [shape[1], draw.channels(), *[size] * rank], (size - 1) // 2
    return Problem(
        "conv transpose",
        [Input(shape), Input(filters, is_weight=True)],
        f"Y = ConvTranspose<strides = {[2] * rank}, pads = {[margin] * 2 * rank}>(A, B)",
        lambda torch, x, w: getattr(torch, f"conv_transpose{rank}d")(x, w, None, 2, margin),
        operations=2 * shape[0] * math.prod([*shape[2:], *filters]),
    )


def pool(draw: Draw) -> Problem:
    size, stride, margin = draw.one((2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (5, 1, 2))
    kind = draw.one("max", "avg")
    return computations.pool(Input(draw.image()), kind, size, stride, margin)


def attention(draw: Draw) -> Problem:
    batch, heads, width = draw.batch(), draw.size(2, 6, 12, 16), draw.size(32, 64, 128)
    keys = Size(draw.size(32, 128, 197, 512, 1500), "keys")
    queries = draw.one(keys, keys, draw.length())
    return Problem(
        "attention",
        [Input([batch, heads, length, width]) for length in (queries, keys, keys)],
        f"F = Constant<value_float = {width**-0.5}>() K = Transpose<perm = [0, 1, 3, 2]>(B) "
        "P = MatMul(A, K) S = Mul(P, F) W = Softmax(S) Y = MatMul(W, C)",
        lambda torch, *tensors: torch.nn.functional.scaled_dot_product_attention(*tensors),
        operations=4 * batch * heads * queries * keys * width,
    )


FAMILIES = (
    linear,
    matmul,
    uneven_matmul,
    batched_matmul,
    integer_matmul,
    convolution,
    rarer_convolution,
    depthwise_convolution,
    transposed_convolution,
    pool,
    attention,
)

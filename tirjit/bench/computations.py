"""The computations that are among both the fixed cases and the drawn ones."""

import math
from collections.abc import Sequence

import numpy as np

from .. import topi
from .problem import Input, Problem, constant

__all__ = ["arithmetic", "layer_norm", "matmul", "pool", "reduction", "softmax", "transpose"]


def matmul(left: Input, right: Input) -> Problem:
    columns = right.shape[-1] if len(right.shape) > 1 else 1
    return Problem(
        "matmul",
        [left, right],
        "Y = MatMul(A, B)",
        lambda torch, a, b: a @ b,
        np.matmul,
        topi.matmul,
        2 * math.prod(left.shape) * columns,
    )


def pool(image: Input, kind: str, size: int, stride: int, margin: int) -> Problem:
    options = f"kernel_shape = {[size] * 2}, strides = {[stride] * 2}, pads = {[margin] * 4}"
    nodes = {"max": f"MaxPool<{options}>", "avg": f"AveragePool<{options}, count_include_pad = 1>"}
    return Problem(
        f"{kind} pool {size} stride {stride}",
        [image],
        f"Y = {nodes[kind]}(A)",
        lambda torch, x: getattr(torch.nn.functional, f"{kind}_pool2d")(x, size, stride, margin),
    )


def arithmetic(*operands: Input, name: str) -> Problem:
    """`name` is that of a function of NumPy whose first three letters name the ONNX operator."""
    return Problem(
        name,
        list(operands),
        f"Y = {name[:3].title()}(A, B)",
        lambda torch, a, b: getattr(torch, name)(a, b),
        getattr(np, name),
        getattr(topi, name),
    )


def reduction(data: Input, name: str, axes: tuple[int, ...]) -> Problem:
    return Problem(
        f"{name} over {','.join(map(str, axes))}",
        [data],
        f"{constant('I', *axes)} Y = Reduce{name.title()}<keepdims = 0>(A, I)",
        lambda torch, x: getattr(x, {"max": "amax", "min": "amin"}.get(name, name))(axes),
        lambda x: getattr(x, name)(axes),
        None if name == "mean" else lambda x: getattr(topi, name)(x, axis=axes),
    )


def softmax(data: Input, axis: int, name: str = "softmax") -> Problem:
    node = f"Y = {name.title().replace('_', '')}<axis = {axis}>(A)"
    return Problem(f"{name} over {axis}", [data], node, lambda torch, x: getattr(x, name)(axis))


def layer_norm(data: Input, scale: Input, shift: Input) -> Problem:
    return Problem(
        "layer norm",
        [data, scale, shift],
        "Y = LayerNormalization(A, B, C)",
        lambda torch, x, scale, shift: torch.layer_norm(x, scale.shape, scale, shift),
    )


def transpose(data: Input, order: Sequence[int]) -> Problem:
    # Where only axes of one element move, the peers give a view, and there is nothing to time.
    moved = [axis for axis in order if data.shape[axis] > 1]
    return Problem(
        f"transpose {''.join(map(str, order))}",
        [data],
        f"Y = Transpose<perm = {list(order)}>(A)",
        lambda torch, x: x.permute(order).contiguous(),
        lambda x: np.ascontiguousarray(x.transpose(order)),
        lambda x: topi.transpose(x, order),
        moved != sorted(moved),
    )

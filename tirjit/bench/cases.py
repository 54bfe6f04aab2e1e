"""The fixed benchmark cases. All run through `tirjit.jit`, and all have a version in NumPy."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .. import te, topi
from .computations import arithmetic, layer_norm, matmul, pool, reduction, softmax, transpose
from .problem import Input, Problem

__all__ = ["CASES"]

Shape = tuple[int, ...]


def _erf(x: Any) -> Any:
    """NumPy has none. This one is within 2e-7, from Abramowitz and Stegun's formula 7.1.26."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    series = np.polyval(np.array(_ERF_SERIES, x.dtype), t)
    return np.copysign(1 - series * np.exp(-x * x), x)


_ERF_SERIES = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0)


def _gelu(x: Any, erf: Callable[[Any], Any]) -> Any:
    return x * 0.5 * (erf(x * 0.5**0.5) + 1.0)


def _softmax(x: Any, axis: int = -1) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _attention(q: Any, k: Any, v: Any) -> Any:
    scores = topi.einsum("bid,bjd->bij", q, k) * float(int(q.shape[-1]) ** -0.5)
    return topi.nn.softmax(scores) @ v


def _blur(image: Any) -> Any:
    rows, columns = image.shape[0] - 2, image.shape[1] - 2
    wide = te.compute((rows + 2, columns), lambda i, j: sum(image[i, j + d] for d in range(3)))
    return te.compute((rows, columns), lambda i, j: sum(wide[i + d, j] for d in range(3)) * (1 / 9))


def _blur_by_slices(image: Any) -> Any:
    wide = image[:, :-2] + image[:, 1:-1] + image[:, 2:]
    return (wide[:-2] + wide[1:-1] + wide[2:]) * (1 / 9)


def _windows(x: Any, size: int, stride: int, fill: float = 0) -> Any:
    margins = [(0, 0), (0, 0), *[(size // 2, size // 2)] * 2]
    padded = np.pad(x, margins, constant_values=fill)
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def _layer_norm(x: Any, scale: Any, shift: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * scale + shift


def _inputs(*shapes: Shape, bits: int = 32) -> list[Input]:
    return [Input(shape, f"float{bits}") for shape in shapes]


def _matmul(name: str, *shapes: Shape, bits: int = 32) -> Problem:
    return replace(matmul(*_inputs(*shapes, bits=bits)), name=name)


def _softmax_over(name: str, data: Input, axis: int) -> Problem:
    return replace(
        softmax(data, axis),
        name=name,
        numpy=lambda x: _softmax(x, axis),
        tensors=lambda x: topi.nn.softmax(x, axis),
    )


def _convolution(
    name: str, *shapes: Shape, stride: int = 1, groups: int = 1, layout: str = "NCHW"
) -> Problem:
    """A square kernel, padded by half its size. In NHWC the weights are HWIO."""
    is_last = layout == "NHWC"
    size = shapes[1][0 if is_last else -1]
    margin = size // 2
    data_in, weights_in, data_out = (0, 3, 1, 2), (3, 2, 0, 1), (0, 2, 3, 1)

    def in_numpy(x: Any, w: Any) -> Any:
        x, w = (x.transpose(data_in), w.transpose(weights_in)) if is_last else (x, w)
        windows = _windows(x, size, stride)
        windows = windows.reshape(len(x), groups, -1, *windows.shape[2:])
        grouped = w.reshape(groups, -1, *w.shape[1:])
        y = np.einsum("ngchwrs,gocrs->ngohw", windows, grouped, optimize=True)
        y = y.reshape(len(x), -1, *y.shape[3:])
        return np.ascontiguousarray(y.transpose(data_out) if is_last else y)

    def in_torch(torch: Any, x: Any, w: Any) -> Any:
        x, w = (x.permute(data_in), w.permute(weights_in)) if is_last else (x, w)
        y = torch.nn.functional.conv2d(x, w, None, stride, margin, 1, groups)
        return y.permute(data_out) if is_last else y

    node = f"Conv<strides = {[stride] * 2}, pads = {[margin] * 4}, group = {groups}>"
    transposed = (
        f"X = Transpose<perm = {list(data_in)}>(A) W = Transpose<perm = {list(weights_in)}>(B) "
        f"Z = {node}(X, W) Y = Transpose<perm = {list(data_out)}>(Z)"
    )
    return Problem(
        name,
        _inputs(*shapes),
        transposed if is_last else f"Y = {node}(A, B)",
        in_torch,
        in_numpy,
        lambda x, w: topi.nn.conv2d(x, w, stride, margin, 1, layout, groups=groups),
    )


def _attention_over(heads: int, length: int) -> Problem:
    def in_torch(torch: Any, *operands: Any) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(*(x[None] for x in operands))[0]

    return Problem(
        f"attention-{length}",
        [Input((heads, length, 64))] * 3,
        "Y = com.microsoft.MultiHeadAttention<num_heads = 1>(A, B, C)",
        in_torch,
        lambda q, k, v: _softmax(q @ k.swapaxes(1, 2) * q.shape[-1] ** -0.5) @ v,
        _attention,
    )


_CASES = [
    *(
        _matmul(f"matmul-{n}", (n, n), (n, n), bits=bits)
        for bits in (32, 64)
        for n in (64, 128, 256, 512, 1024, 2048, 4096)
    ),
    _matmul("matmul-1001x999x517", (1001, 517), (517, 999)),
    Problem(
        "matmul-nt",
        _inputs((512, 768), (1024, 768)),
        "Y = Gemm<transB = 1>(A, B)",
        lambda torch, a, b: a @ b.T,
        lambda a, b: a @ b.T,
        lambda a, b: topi.einsum("ik,jk->ij", a, b),
    ),
    Problem(
        "matmul-tn",
        _inputs((1024, 512), (1024, 768)),
        "Y = Gemm<transA = 1>(A, B)",
        lambda torch, a, b: a.T @ b,
        lambda a, b: a.T @ b,
        lambda a, b: topi.einsum("ki,kj->ij", a, b),
    ),
    _matmul("matmul-skinny", (8, 2048), (2048, 2048)),
    _matmul("matmul-narrow", (4096, 512), (512, 10)),
    _matmul("matmul-batched", (32, 128, 64), (32, 64, 128)),
    _matmul("matmul-batched-tiny", (4096, 8, 8), (4096, 8, 8)),
    _matmul("matrix-vector", (2048, 2048), (2048,)),
    Problem(
        "linear-gelu",
        _inputs((128, 384), (384, 1536), (1536,)),
        "H = Gemm(A, B, C) Y = Gelu(H)",
        lambda torch, x, w, b: torch.nn.functional.gelu(torch.addmm(b, x, w)),
        lambda x, w, b: _gelu(x @ w + b, _erf),
        lambda x, w, b: _gelu(x @ w + b, topi.erf),
    ),
    _convolution("conv-3x3", (1, 64, 56, 56), (64, 64, 3, 3)),
    _convolution("conv-3x3-deep", (1, 256, 14, 14), (256, 256, 3, 3)),
    _convolution("conv-1x1", (1, 256, 56, 56), (64, 256, 1, 1)),
    _convolution("conv-7x7-strided", (1, 3, 224, 224), (64, 3, 7, 7), stride=2),
    _convolution("conv-grouped", (1, 128, 27, 27), (128, 32, 3, 3), groups=4),
    _convolution("conv-depthwise", (1, 96, 56, 56), (96, 1, 3, 3), groups=96),
    _convolution("conv-nhwc", (1, 28, 28, 128), (3, 3, 128, 128), layout="NHWC"),
    replace(reduction(Input((4096, 1024)), "sum", (0, 1)), name="sum-all"),
    replace(reduction(Input((2048, 1000)), "sum", (1,)), name="sum-rows"),
    replace(reduction(Input((2047, 999), "float64"), "sum", (0,)), name="sum-columns"),
    replace(reduction(Input((32, 256, 100)), "max", (1,)), name="max-middle"),
    _softmax_over("softmax", Input((1024, 1000)), -1),
    _softmax_over("softmax-short", Input((12, 128, 128)), -1),
    _softmax_over("softmax-across", Input((8, 64, 1024), "float64"), 1),
    replace(
        layer_norm(*_inputs((512, 768), (768,), (768,))),
        name="layer-norm",
        numpy=_layer_norm,
        tensors=lambda x, scale, shift: topi.nn.layer_norm(x, scale, shift, [-1]),
    ),
    _attention_over(12, 128),
    _attention_over(2, 4096),
    replace(arithmetic(*_inputs((1000,), (1000,)), name="add"), name="add-small"),
    arithmetic(*_inputs((1000, 1000), (1000, 1000)), name="add"),
    Problem(
        "gelu",
        [Input((512, 1536))],
        "Y = Gelu(A)",
        lambda torch, x: torch.nn.functional.gelu(x),
        lambda x: _gelu(x, _erf),
        lambda x: _gelu(x, topi.erf),
    ),
    Problem(
        "gate",
        _inputs((200_001,), (200_001,), bits=64),
        "S = Tanh(A) G = Sigmoid(B) Y = Mul(S, G)",
        lambda torch, a, b: torch.tanh(a).mul_(torch.sigmoid(b)),
        lambda a, b: np.tanh(a) / (1 + np.exp(-b)),
        lambda a, b: topi.tanh(a) * topi.sigmoid(b),
    ),
    Problem(
        "blur",
        [Input((1080, 1920))],
        "I = Constant<value_ints = [0, 1]>() U = Unsqueeze(A, I) "
        "P = AveragePool<kernel_shape = [3, 3]>(U) Y = Squeeze(P, I)",
        lambda torch, image: _blur_by_slices(image),
        _blur_by_slices,
        _blur,
    ),
    replace(
        pool(Input((1, 64, 112, 112)), "max", 3, 2, 1),
        name="max-pool",
        numpy=lambda x: _windows(x, 3, 2, -np.inf).max((4, 5)),
        tensors=lambda x: topi.nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "max"),
    ),
    replace(transpose(Input((1024, 1024)), (1, 0)), name="transpose"),
    replace(transpose(Input((999, 1001), "float64"), (1, 0)), name="transpose-odd"),
    replace(transpose(Input((4, 64, 56, 56)), (0, 2, 3, 1)), name="transpose-nhwc"),
]
CASES = [replace(each, name=f"{each.name}-f{each.inputs[0].dtype[-2:]}") for each in _CASES]

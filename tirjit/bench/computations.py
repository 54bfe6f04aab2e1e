"""What the benchmarks compute, written once for tirjit and once in the best way of each peer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .. import te, topi

__all__ = [
    "ADD",
    "ATTENTION",
    "BLUR",
    "GELU",
    "LAYER_NORM",
    "LINEAR_GELU",
    "MATMUL",
    "MATMUL_NT",
    "MATMUL_TN",
    "MAX_POOL",
    "SIGMOID_GATE",
    "Computation",
    "convolution",
    "reduction",
    "softmax",
    "transpose",
]


@dataclass(frozen=True)
class Computation:
    tensors: Callable[..., Any]
    """For `tirjit.jit`."""
    numpy: Callable[..., Any]
    """Also gives the expected answer, in float64."""
    torch: Callable[..., Any]
    """Takes the `torch` module, then the tensors."""
    onnx: str
    """Nodes in ONNX's text syntax, from the inputs `A`, `B`, ... to `Y`."""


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


MATMUL = Computation(topi.matmul, np.matmul, lambda torch, a, b: a @ b, "Y = MatMul(A, B)")
MATMUL_NT = Computation(
    lambda a, b: topi.einsum("ik,jk->ij", a, b),
    lambda a, b: a @ b.T,
    lambda torch, a, b: a @ b.T,
    "Y = Gemm<transB = 1>(A, B)",
)
MATMUL_TN = Computation(
    lambda a, b: topi.einsum("ki,kj->ij", a, b),
    lambda a, b: a.T @ b,
    lambda torch, a, b: a.T @ b,
    "Y = Gemm<transA = 1>(A, B)",
)
LINEAR_GELU = Computation(
    lambda x, w, b: _gelu(x @ w + b, topi.erf),
    lambda x, w, b: _gelu(x @ w + b, _erf),
    lambda torch, x, w, b: torch.nn.functional.gelu(torch.addmm(b, x, w)),
    "H = Gemm(A, B, C) Y = Gelu(H)",
)
ATTENTION = Computation(
    _attention,
    lambda q, k, v: _softmax(q @ k.swapaxes(1, 2) * q.shape[-1] ** -0.5) @ v,
    lambda torch, *qkv: torch.nn.functional.scaled_dot_product_attention(*(x[None] for x in qkv))[
        0
    ],
    "Y = com.microsoft.MultiHeadAttention<num_heads = 1>(A, B, C)",
)
LAYER_NORM = Computation(
    lambda x, scale, shift: topi.nn.layer_norm(x, scale, shift, [-1]),
    _layer_norm,
    lambda torch, x, scale, shift: torch.nn.functional.layer_norm(x, scale.shape, scale, shift),
    "Y = LayerNormalization(A, B, C)",
)
ADD = Computation(topi.add, np.add, lambda torch, a, b: a + b, "Y = Add(A, B)")
GELU = Computation(
    lambda x: _gelu(x, topi.erf),
    lambda x: _gelu(x, _erf),
    lambda torch, x: torch.nn.functional.gelu(x),
    "Y = Gelu(A)",
)
SIGMOID_GATE = Computation(
    lambda a, b: topi.tanh(a) * topi.sigmoid(b),
    lambda a, b: np.tanh(a) / (1 + np.exp(-b)),
    lambda torch, a, b: torch.tanh(a).mul_(torch.sigmoid(b)),
    "S = Tanh(A) G = Sigmoid(B) Y = Mul(S, G)",
)
BLUR = Computation(
    _blur,
    _blur_by_slices,
    lambda torch, image: _blur_by_slices(image),
    "I = Constant<value_ints = [0, 1]>() U = Unsqueeze(A, I) "
    "P = AveragePool<kernel_shape = [3, 3]>(U) Y = Squeeze(P, I)",
)
MAX_POOL = Computation(
    lambda x: topi.nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "max"),
    lambda x: _windows(x, 3, 2, -np.inf).max((4, 5)),
    lambda torch, x: torch.nn.functional.max_pool2d(x, 3, 2, 1),
    "Y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(A)",
)


def softmax(axis: int) -> Computation:
    return Computation(
        lambda x: topi.nn.softmax(x, axis),
        lambda x: _softmax(x, axis),
        lambda torch, x: x.softmax(axis),
        f"Y = Softmax<axis = {axis}>(A)",
    )


def reduction(name: str, *axes: int) -> Computation:
    """`name` is `sum`, `max` or `mean`."""
    return Computation(
        lambda x: getattr(topi, name)(x, axis=axes),
        lambda x: getattr(x, name)(axes),
        lambda torch, x: getattr(x, name.replace("max", "amax"))(axes),
        f"I = Constant<value_ints = {list(axes)}>() Y = Reduce{name.title()}<keepdims = 0>(A, I)",
    )


def transpose(*order: int) -> Computation:
    return Computation(
        lambda x: topi.transpose(x, order),
        lambda x: np.ascontiguousarray(x.transpose(order)),
        lambda torch, x: x.permute(order).contiguous(),
        f"Y = Transpose<perm = {list(order)}>(A)",
    )


def convolution(size: int, stride: int = 1, groups: int = 1, layout: str = "NCHW") -> Computation:
    """A square kernel, padded by half its size. In NHWC the weights are HWIO."""
    is_last, margin = layout == "NHWC", size // 2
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
    turned = (
        f"X = Transpose<perm = {list(data_in)}>(A) W = Transpose<perm = {list(weights_in)}>(B) "
        f"Z = {node}(X, W) Y = Transpose<perm = {list(data_out)}>(Z)"
    )
    return Computation(
        lambda x, w: topi.nn.conv2d(x, w, stride, margin, 1, layout, groups=groups),
        in_numpy,
        in_torch,
        turned if is_last else f"Y = {node}(A, B)",
    )

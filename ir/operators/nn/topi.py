"""The same definitions, under the names and with the argument orders of TVM's `topi`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...error import InvalidValueError
from ...te import Tensor
from .. import NEURAL, builtin_operators
from ..linear_algebra import matmul as _product
from ..manipulate import expand_dims, matrix_transposed, reshape
from ..shapes import accumulation_dtype, axis_of, elementwise, product_of, same_dtype, stated_dtype
from .common import image_letters, one_of, per_axis

__all__ = ["IMAGE_VIEWS", "VIEWS"]

_OWN = {each.name.rpartition(".")[2]: each.compute for each in builtin_operators(NEURAL)}


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    left, right = matrix_transposed(tensor_a, transpose_a), matrix_transposed(tensor_b, transpose_b)
    if bias is None:
        return _product(left, right, out_dtype)
    stated = stated_dtype(out_dtype, "void")
    dtype = same_dtype(left, right) if stated == "void" else stated
    product = _product(left, right, accumulation_dtype(dtype))
    return elementwise(
        lambda a, b: (a + b.astype(a.dtype)).astype(dtype), product, bias, name="T_add"
    )


def dense(
    data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: str | None = None
) -> Tensor:
    return matmul(data, weight, bias, out_dtype, transpose_b=True)


def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    oshape: Any = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    product = matmul(tensor_a, tensor_b, None, out_dtype, transpose_a, transpose_b)
    return product if oshape is None else reshape(product, oshape)


def bias_add(data: Tensor, bias: Tensor, axis: int = 1) -> Any:
    return data + expand_dims(bias, list(range(1, data.ndim - axis_of(axis, data.ndim))))


def flatten(data: Tensor) -> Tensor:
    return reshape(data, [data.shape[0], product_of(data.shape[1:])])


def pad(
    data: Tensor,
    pad_before: Sequence[Any],
    pad_after: Sequence[Any] | None = None,
    pad_value: float = 0.0,
) -> Any:
    if len(pad_after or pad_before) != len(pad_before):
        raise InvalidValueError("`pad_before` and `pad_after` must be of one length")
    sides = list(zip(pad_before, pad_after or pad_before, strict=True))
    return _OWN["pad"](data, sides, "constant", pad_value)


def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    training: bool = False,
    momentum: float = 0.1,
) -> Any:
    operands = data, gamma, beta, moving_mean, moving_var
    return _OWN["batch_norm"](*operands, axis, epsilon, center, scale, momentum, training)


def layer_norm(data: Tensor, gamma: Tensor, beta: Any, axis: Any, epsilon: float = 1e-5) -> Any:
    return _OWN["layer_norm"](data, gamma, beta, axis, epsilon)


def rms_norm(data: Tensor, weight: Tensor, axis: Any, epsilon: float = 1e-5) -> Any:
    return _OWN["rms_norm"](data, weight, axis, epsilon)


def _padding(padding: Any, taps: Sequence[Any], dilation: Any) -> Any:
    if not isinstance(padding, str):
        return padding
    one_of(padding, ("SAME", "VALID"), "padding")
    pairs = zip(taps, per_axis(dilation, len(taps), "dilation"), strict=True)
    totals = [(int(count) - 1) * step * (padding == "SAME") for count, step in pairs]
    return [*((total + 1) // 2 for total in totals), *(total // 2 for total in totals)]


def _convolution(rank: int, fixed_layout: str | None = None) -> Callable[..., Any]:
    letters = image_letters(rank)

    def general(
        input: Tensor,
        filter: Tensor,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        data_layout: str = letters,
        kernel_layout: str = "",
        out_dtype: str | None = None,
        *,
        groups: int = 1,
    ) -> Any:
        usual = f"{letters[2:]}IO" if data_layout.endswith("C") else f"OI{letters[2:]}"
        order = kernel_layout or usual
        taps = [size for axis, size in zip(order, filter.shape, strict=False) if axis not in "OI"]
        window = strides, _padding(padding, taps, dilation), dilation, groups
        return _OWN[f"conv{rank}d"](input, filter, *window, data_layout, order, None, out_dtype)

    def fixed(
        Input: Tensor,
        Filter: Tensor,
        stride: Any,
        padding: Any,
        dilation: Any,
        out_dtype: Any = None,
    ) -> Any:
        return general(Input, Filter, stride, padding, dilation, str(fixed_layout), "", out_dtype)

    return fixed if fixed_layout else general


def group_conv2d_nchw(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    out_dtype: str | None = None,
) -> Any:
    window = stride, padding, dilation
    return _convolution(2)(Input, Filter, *window, out_dtype=out_dtype, groups=groups)


def _pool(rank: int) -> Callable[..., Any]:
    def pool(
        data: Tensor,
        kernel: Any,
        stride: Any,
        dilation: Any,
        padding: Any,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = image_letters(rank),
        count_include_pad: bool = True,
    ) -> Any:
        one_of(pool_type, ("max", "avg"), "pool_type")
        window = kernel, stride, padding, dilation, ceil_mode, count_include_pad
        return _OWN[f"{pool_type}_pool{rank}d"](data, *window, layout)

    return pool


def adaptive_pool(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCHW") -> Any:
    one_of(pool_type, ("max", "avg"), "pool_type")
    return _OWN[f"adaptive_{pool_type}_pool2d"](data, output_size, layout)


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Any:
    return adaptive_pool(data, 1, pool_type, layout)


def _resize(rank: int) -> Callable[..., Any]:
    def resize(data: Tensor, roi: Any, size: Any, *arguments: Any, **options: Any) -> Any:
        options = {key.replace("bicubic", "cubic"): value for key, value in options.items()}
        if len(arguments) < 4:
            options.setdefault("rounding_method", "")
        return _OWN[f"resize{rank}d"](data, size, roi, *arguments, **options)

    return resize


def _named(views: dict[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    """`emit_te` names a kernel after its function."""
    for name, view in views.items():
        if view not in _OWN.values():
            view.__name__ = name
    return views


_UNCHANGED = (
    "relu",
    "prelu",
    "softplus",
    "softmax",
    "log_softmax",
    "lrn",
    "group_norm",
    "nll_loss",
)
_ADAPTED = (
    *(matmul, dense, batch_matmul, bias_add, flatten, pad, batch_norm, layer_norm, rms_norm),
    *(group_conv2d_nchw, adaptive_pool, global_pool),
)
VIEWS = _named(
    {
        **{name: _OWN[name] for name in _UNCHANGED},
        **{view.__name__: view for view in _ADAPTED},
        **{f"conv{rank}d": _convolution(rank) for rank in (1, 2, 3)},
        **{f"conv2d_{order.lower()}": _convolution(2, order) for order in ("NCHW", "NHWC")},
        **{f"pool{rank}d": _pool(rank) for rank in (1, 2, 3)},
        "leaky_relu": _OWN["leakyrelu"],
    }
)
IMAGE_VIEWS = _named({f"resize{rank}d": _resize(rank) for rank in (1, 2, 3)})

"""The functions of a model's tensors. Each takes a `name` for the variable of its result."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ... import relax, tir
from ...dtype import DataType
from ...error import InvalidTypeError, InvalidValueError
from ...operators.shapes import accumulation_dtype, number_of
from ...relax.builtins import call_dps_packed, call_tir
from .tensor import Tensor, current_builder, emit, unwrapped, wrap_nested

__all__ = [
    *("abs", "add", "argmax", "argmin", "argsort", "astype", "broadcast_to", "ceil", "chunk"),
    *("concat", "conv1d", "conv1d_transpose", "conv2d", "conv3d", "cos", "cumsum", "divide"),
    *("empty", "equal", "exp", "extern", "floor", "full", "gelu", "greater", "greater_equal"),
    *("group_norm", "interpolate", "layer_norm", "less", "less_equal", "log", "matmul", "max"),
    *("maximum", "mean", "min", "minimum", "multiply", "negative", "not_equal", "ones", "pad"),
    *("permute", "permute_dims", "prelu", "relu", "relu6", "repeat", "reshape", "rms_norm"),
    *("scaled_dot_product_attention", "sigmoid", "silu", "sin", "softmax", "softplus", "sort"),
    *("split", "sqrt", "square", "squeeze", "subtract", "sum", "take", "tanh", "tensor_expr_op"),
    *("tensor_ir_op", "topk", "tril", "triu", "unsqueeze", "where", "wrap_nested", "zeros"),
]


def _lifted(operator: str, leading: str = "x", **defaults: Any) -> Callable[..., Any]:
    """Offer a Relax operator, with this interface's names for its first parameters."""

    def apply(*arguments: Any, **options: Any) -> Any:
        for keyword in leading.split()[len(arguments) :]:
            if keyword not in options and keyword not in defaults:
                break
            arguments += (options.pop(keyword, defaults.get(keyword)),)
        return emit(operator, *arguments, **options)

    return apply


abs, ceil, cos, exp, floor, log = map(_lifted, ("abs", "ceil", "cos", "exp", "floor", "log"))
negative, sigmoid, sin = map(_lifted, ("negative", "sigmoid", "sin"))
sqrt, square, tanh = map(_lifted, ("sqrt", "square", "tanh"))
relu, relu6, prelu, silu = map(_lifted, ("nn.relu", "nn.relu6", "nn.prelu", "nn.silu"))
softmax, softplus, rms_norm = map(_lifted, ("nn.softmax", "nn.softplus", "nn.rms_norm"))
sum, mean, max, min = map(_lifted, ("sum", "mean", "max", "min"))
argmax, argmin, sort = map(_lifted, ("argmax", "argmin", "sort"))
argsort, cumsum, topk = (_lifted(each, "data") for each in ("argsort", "cumsum", "topk"))
broadcast_to, repeat, reshape, take = map(_lifted, ("broadcast_to", "repeat", "reshape", "take"))
permute = permute_dims = _lifted("permute_dims")
add, subtract, multiply = (_lifted(each, "a b") for each in ("add", "subtract", "multiply"))
divide, matmul = (_lifted(each, "a b") for each in ("divide", "matmul"))
equal, not_equal = (_lifted(each, "a b") for each in ("equal", "not_equal"))
less, less_equal = (_lifted(each, "a b") for each in ("less", "less_equal"))
greater, greater_equal = (_lifted(each, "a b") for each in ("greater", "greater_equal"))
maximum, minimum = (_lifted(each, "x1 x2") for each in ("maximum", "minimum"))
tril, triu = (_lifted(each, "x diagonal") for each in ("tril", "triu"))
zeros, ones = (_lifted(each, "shape dtype", dtype="float32") for each in ("zeros", "ones"))
empty = zeros
concat = _lifted("concat", "x dim")
split = _lifted("split", "ary")
squeeze = _lifted("squeeze", "x axis", axis=-1)
unsqueeze = _lifted("expand_dims", "x dim")


def astype(x: Tensor, dtype: str, name: str = "astype") -> Any:
    return x if x.dtype == dtype else emit("astype", x, dtype, name=name)


def chunk(x: Tensor, chunks: int, dim: int = 0, name: str = "chunk") -> Any:
    return emit("split", x, chunks, dim, name=name)


def where(condition: Tensor, x1: Tensor, x2: Tensor, name: str = "where") -> Any:
    return emit("where", condition.astype("bool"), x1, x2, name=name)


def full(shape: Any, fill_value: Any, dtype: str = "float32", name: str = "full") -> Any:
    fill_value = number_of(fill_value)
    value = fill_value if isinstance(fill_value, Tensor) else Tensor.from_scalar(fill_value, dtype)
    return emit("full", shape, value, dtype, name=name)


def gelu(x: Tensor, approximate: str | None = None, name: str = "gelu") -> Any:
    if approximate not in (None, "none", "tanh"):
        raise InvalidValueError(f"`approximate` must be None or 'tanh', not {approximate!r}")
    return emit("nn.gelu_tanh" if approximate == "tanh" else "nn.gelu", x, name=name)


def pad(
    x: Tensor, pad: Sequence[int], mode: str = "constant", value: float = 0.0, name: str = "pad"
) -> Any:
    """Pad by a width before and after each dimension, the first dimension first."""
    return emit("nn.pad", x, pad_width=pad, pad_mode=mode, pad_value=value, name=name)


def with_bias(product: Callable[..., Any], bias: Tensor | None, layout: str = "C") -> Any:
    """Add a bias to what `product()` gives. For half precision it is asked for float32."""
    if bias is None:
        return product()
    wide = accumulation_dtype(DataType(bias.dtype))
    result = product() if wide == bias.dtype else product(out_dtype=wide)
    if len(layout) > 1:
        bias = bias.reshape([bias.shape[0] if axis == "C" else 1 for axis in layout])
    assert bias is not None
    return result + bias if wide == bias.dtype else (result + bias.astype(wide)).astype(bias.dtype)


def _convolution(rank: int) -> Callable[..., Any]:
    def convolve(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_layout: str = "NC" + "DHW"[-rank:],
        name: str = "",
    ) -> Any:
        window = stride, padding, dilation, groups, data_layout
        product = partial(emit, f"nn.conv{rank}d", x, weight, *window, name=name)
        return with_bias(product, bias, data_layout)

    return convolve


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    name: str = "",
) -> Any:
    window = stride, padding, output_padding, dilation, groups
    return with_bias(
        partial(emit, "nn.conv1d_transpose", x, weight, *window, name=name), bias, "NCW"
    )


def _affine(x: Tensor, shape: Any, weight: Tensor | None, bias: Tensor | None) -> dict[str, Any]:
    """The operators take both arrays even where they are told to leave one out."""
    given = weight if weight is not None else bias if bias is not None else ones(shape, x.dtype)
    return {
        "gamma": given,
        "beta": given if bias is None else bias,
        "scale": weight is not None,
        "center": bias is not None,
    }


def layer_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    name: str = "",
) -> Any:
    shape = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
    affine, axes = _affine(x, shape, weight, bias), list(range(-len(shape), 0))
    return emit("nn.layer_norm", x, axes=axes, epsilon=eps, name=name, **affine)


def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    channel_axis: int = 1,
    axes: Sequence[int] | None = None,
    name: str = "",
) -> Any:
    if axes is None:
        axes = [axis for axis in range(1, x.ndim) if axis != channel_axis % x.ndim]
    options = _affine(x, [x.shape[channel_axis]], weight, bias)
    options |= {"num_groups": num_groups, "channel_axis": channel_axis, "axes": axes}
    return emit("nn.group_norm", x, epsilon=eps, name=name, **options)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    name: str = "",
) -> Any:
    """Attend over (batch, length, heads, depth). A boolean mask says what may be seen."""
    if attn_mask is not None and attn_mask.dtype == "bool":
        choices = (Tensor.from_scalar(each, query.dtype) for each in (0, -math.inf))
        attn_mask = emit("where", attn_mask, *choices)
    causal_mask = "TopLeft" if is_causal else None
    return emit("nn.attention", query, key, value, attn_mask, scale, causal_mask, name=name)


def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    *,
    data_layout: str | None = None,
    name: str = "interpolate",
) -> Any:
    """Resize to a size or by factors, with PyTorch's names for the modes."""
    if (size is None) == (scale_factor is None):
        raise InvalidValueError("give exactly one of `size` and `scale_factor`")
    rank = x.ndim - 2
    layout = data_layout or "NC" + "DHW"[-rank:]
    if size is None:
        factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * rank
        sizes = [x.shape[layout.index(axis)] for axis in "DHW"[-rank:]]
        size = [_scaled(*pair) for pair in zip(sizes, factors, strict=True)]
    if mode == "nearest":
        method, transform = "nearest_neighbor", "asymmetric"
    else:
        method = mode.removeprefix("bi").removeprefix("tri")
        transform = "align_corners" if align_corners else "half_pixel"
    options = {"coordinate_transformation_mode": transform, "rounding_method": "floor"}
    operator = f"image.resize{rank}d"
    return emit(operator, x, size, None, layout, method, cubic_alpha=-0.75, name=name, **options)


def _scaled(size: Any, factor: float) -> Any:
    if isinstance(size, int):
        return int(size * factor)
    numerator, denominator = float(factor).as_integer_ratio()
    if denominator > 1024:
        raise InvalidValueError(f"cannot scale the symbolic `{size}` by {factor}\nGive `size`.")
    return size * numerator // denominator


def tensor_expr_op(
    tensor_expr_func: Callable[..., Any],
    name_hint: str,
    args: Sequence[Any],
    *,
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Call a function of `te` tensors, which becomes a kernel."""
    call = current_builder().call_te(
        tensor_expr_func, *unwrapped(args), primfunc_name_hint=name_hint, primfunc_attrs=attrs
    )
    return wrap_nested(call, name_hint)


def _described(out: Tensor | Sequence[Tensor]) -> Any:
    return out._type if isinstance(out, Tensor) else [each._type for each in out]


def tensor_ir_op(func: tir.PrimFunc, name_hint: str, args: Any, out: Any) -> Any:
    """Call a kernel with the tensors of `args`, new outputs like `out`, then the other `args`."""
    listed = args if isinstance(args, tuple | list) else [args]
    tensors = [each for each in listed if isinstance(each, Tensor)]
    sizes = [each for each in listed if not isinstance(each, Tensor)]
    if not all(isinstance(each, int | tir.PrimExpr) for each in sizes):
        raise InvalidTypeError(f"`{name_hint}` takes tensors and sizes, not {sizes}")
    kernel = current_builder().add_func(func.without_attr("global_symbol"), name_hint)
    call = call_tir(kernel, unwrapped(tensors), _described(out), sizes or None)
    return wrap_nested(call, name_hint)


def extern(name: str, args: Sequence[Any], out: Any) -> Any:
    """Call a registered function with `args`, and then new outputs like `out` for it to fill."""
    return wrap_nested(call_dps_packed(name, relax.Tuple(unwrapped(args)), _described(out)), name)

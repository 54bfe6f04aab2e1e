"""Converters for convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Any

from ....ir.error import InvalidValueError
from ....ir.operators.shapes import accumulation_dtype
from ....ir.relax import const
from ..node import Node, converts
from .layout import along, reshaped

__all__ = ["convolution_options", "convolved", "with_bias"]

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _per_axis(node: Node, name: str, count: int, least: int) -> list[int]:
    values: list[int] = node.attribute(name, None) or [least] * count
    if len(values) != count or min(values) < least:
        raise InvalidValueError(f"`{name}` takes {count} integers from {least} up, not {values}")
    return values


def _geometry(node: Node, kernel: Sequence[int]) -> tuple[list[int], list[int], list[int]]:
    """Give the strides, the dilations, and how far the window spans."""
    if not 1 <= len(kernel) <= 3 or len(node.shape()) != len(kernel) + 2:
        raise InvalidValueError(
            f"it takes 1 to 3 spatial dimensions, not {node.shape()} with a window of {kernel}"
        )
    strides, dilations = (
        _per_axis(node, name, len(kernel), 1) for name in ("strides", "dilations")
    )
    spans = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilations, strict=True)]
    return strides, dilations, spans


def _pads(node: Node, rank: int) -> tuple[str, list[int]]:
    mode = node.require("auto_pad", *_AUTO_PADS, "") or "NOTSET"  # Some exporters write "".
    pads = _per_axis(node, "pads", 2 * rank, 0)
    if mode != "NOTSET" and any(pads):
        raise InvalidValueError("it takes `pads` or `auto_pad`, not both")
    return mode, pads


def _split_padding(totals: Sequence[int], mode: str) -> list[int]:
    """Divide the padding of each axis between its ends."""
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if mode == "SAME_UPPER" else more + less


def _window(node: Node, kernel: Sequence[int], *, ceil_mode: bool = False) -> dict[str, Any]:
    """Give the strides, dilation and padding that convolutions and pools share."""
    (strides, dilations, spans), rank, sizes = _geometry(node, kernel), len(kernel), node.sizes
    (mode, pads), image = _pads(node, rank), node.shape()[2:]
    if mode.startswith("SAME"):
        totals = []
        for size, stride, span in zip(image, strides, spans, strict=True):
            over = sizes.simplified(size % stride)
            if sizes.depends_on_data(over):  # The node is converted for each remainder.
                cases = (
                    k for k in range(stride - 1) if sizes.assume(sizes.equal(size % stride, k))
                )
                over = next(cases, stride - 1)
            over = 0 if sizes.assume(sizes.equal(over, 0)) else node.known([over])[0]
            if (total := span - (over or stride)) < -1 and node.op_type.endswith("Pool"):
                raise InvalidValueError(
                    f"runtimes disagree on {mode} where the stride is far above the window\n"
                    "Give `pads` instead."
                )
            totals.append(max(total, 0))
        pads = _split_padding(totals, mode)
    else:
        for axis, (size, span) in enumerate(zip(image, spans, strict=True)):
            least = span - pads[axis] - pads[axis + rank] - (strides[axis] - 1) * ceil_mode
            sizes.require(size >= least, f"a window of {list(kernel)} does not fit in {image}")
    return {"strides": strides, "dilation": dilations, "padding": pads}


def _kernel(node: Node, weight: Any) -> list[int]:
    kernel = node.known(node.shape(weight)[2:])
    node.require("kernel_shape", kernel)
    return kernel


def convolution_options(node: Node, weight: Any) -> dict[str, Any]:
    return {"groups": node.attribute("group", 1), **_window(node, _kernel(node, weight))}


def convolved(node: Node, x: Any, weight: Any, out_dtype: Any = None, **changes: Any) -> Any:
    """Convolve by the node's attributes, or by some that take their place."""
    options = convolution_options(node, weight) | changes
    operator = f"nn.conv{len(options['strides'])}d"
    return node.call(operator, x, weight, out_dtype=out_dtype, **options)


def with_bias(node: Node, image: Any, bias: Any) -> Any:
    if bias is None:
        return image
    terms = along(node, bias, 1, len(node.shape(image)))
    if not node.dtype(bias).is_float:
        return node.call("add", image, terms)
    total = node.call("add", image, node.cast(terms, node.dtype(image)))
    return node.cast(total, node.dtype(bias))


def _product_dtype(node: Node) -> Any:
    """Give the `out_dtype` with which half precision rounds once, after the bias."""
    wide = accumulation_dtype(node.dtype())
    return None if node[2] is None or wide is node.dtype() else wide


@converts("Conv")
def _convolution(node: Node) -> Any:
    return with_bias(node, convolved(node, node[0], node[1], _product_dtype(node)), node[2])


@converts("ConvTranspose")
def _transposed(node: Node) -> Any:
    kernel = _kernel(node, node[1])
    (strides, dilations, spans), rank = _geometry(node, kernel), len(kernel)
    (mode, pads), extras = _pads(node, rank), _per_axis(node, "output_padding", rank, 0)
    overhangs = [
        span + extra - step for span, extra, step in zip(spans, extras, strides, strict=True)
    ]
    if wanted := node.attribute("output_shape", None):
        axes = zip(node.known(node.shape()[2:]), strides, overhangs, wanted[-rank:], strict=True)
        totals = [size * stride + overhang - new for size, stride, overhang, new in axes]
        # What the window does not reach lies at the end.
        pads = _split_padding([max(total, 0) for total in totals], mode)
        extras = [extra + max(-total, 0) for extra, total in zip(extras, totals, strict=True)]
    elif mode.startswith("SAME"):
        pads = _split_padding(overhangs, mode)
    # The operator takes no negative padding, and little `output_padding`. The rest is zeros.
    widths = [0] * 4
    for axis, size in enumerate(node.shape()[2:]):
        before, after = pads[axis], pads[axis + rank] - extras[axis]
        node.sizes.require(size >= 1, "its image is empty")
        fits = (size - 1) * strides[axis] + spans[axis] - before - after >= 0
        node.sizes.require(fits, "its padding is larger than its output")
        extras[axis] = min(max(-after, 0), strides[axis] - 1)
        pads[axis], pads[axis + rank] = max(before, 0), max(after, 0)
        widths += [max(-before, 0), max(-after, 0) - extras[axis]]
    name, groups = f"nn.conv{rank}d_transpose", node.attribute("group", 1)
    result = node.call(
        name,
        node[0],
        node[1],
        strides,
        pads,
        extras,
        dilations,
        groups,
        out_dtype=_product_dtype(node),
    )
    return with_bias(node, node.call("nn.pad", result, widths) if any(widths) else result, node[2])


def _pool_options(node: Node) -> dict[str, Any]:
    kernel = node.attribute("kernel_shape")
    # With `SAME`, the output's size is fixed by the mode.
    is_same = node.attribute("auto_pad", "").startswith("SAME")
    ceil_mode = bool(node.attribute("ceil_mode", 0)) and not is_same
    return {
        "pool_size": kernel,
        "ceil_mode": ceil_mode,
        **_window(node, kernel, ceil_mode=ceil_mode),
    }


@converts("AveragePool")
def _average_pool(node: Node) -> Any:
    options, counts_pads = _pool_options(node), bool(node.attribute("count_include_pad", 0))
    rank = len(node.shape()) - 2
    # ONNX's reference counts the taps beyond the padding, and ONNX Runtime does not. Undilated
    # pools come from PyTorch, which sides with ONNX Runtime. Dilated ones have a case in ONNX.
    if counts_pads and options["ceil_mode"] and max(options["dilation"]) > 1:
        x = node.cast(0, "float32") if node.dtype().bits < 32 else node[0]
        total = node.call(f"nn.sum_pool{rank}d", x, **options)
        taps = math.prod(options["pool_size"])
        return node.cast(node.call("divide", total, node.number(taps, x)), node.dtype())
    return node.call(f"nn.avg_pool{rank}d", node[0], count_include_pad=counts_pads, **options)


@converts("MaxPool")
def _max_pool(node: Node) -> Any:
    options, by_columns = _pool_options(node), bool(node.require("storage_order", 0, 1))
    maxima = node.call(f"nn.max_pool{len(node.shape()) - 2}d", node[0], **options)
    if not node.wants(1):
        return maxima
    del options["ceil_mode"]
    return [
        maxima,
        node.call("nn.max_pool_indices", node[0], maxima, column_major=by_columns, **options),
    ]


def _p_norm(node: Node, total: Any) -> Any:
    """Give the p-norm, with `total` as the sum over each window."""
    if (p := node.attribute("p", 2)) < 1:
        raise InvalidValueError(f"`p` must be positive, not {p}")
    powers = node.call("power", node.call("abs", node[0]), node.number(p))
    return node.call("power", total(powers), node.number(1 / p))


@converts("LpPool", since=2)
def _norm_pool(node: Node) -> Any:
    options = _pool_options(node)
    return _p_norm(node, lambda x: node.call(f"nn.sum_pool{len(node.shape()) - 2}d", x, **options))


@converts("GlobalAveragePool", "GlobalMaxPool")
@converts("GlobalLpPool", since=2)
def _global_pool(node: Node) -> Any:
    axes = list(range(2, len(node.shape())))
    if node.op_type == "GlobalLpPool":
        return _p_norm(node, lambda x: node.call("sum", x, axes, True))
    return node.call("max" if node.op_type == "GlobalMaxPool" else "mean", node[0], axes, True)


@converts("MaxUnpool")
def _unpool(node: Node) -> Any:
    kernel, sizes = node.attribute("kernel_shape"), node.sizes
    rank, (batch, channels, *image) = len(kernel), node.shape()
    pads = _per_axis(node, "pads", 2 * rank, 0)
    axes = zip(
        image, _per_axis(node, "strides", rank, 1), kernel, pads[:rank], pads[rank:], strict=True
    )
    usual = [sizes.simplified((n - 1) * step + taps - a - b) for n, step, taps, a, b in axes]
    shape = node.extents(2, [batch, channels, *usual])
    sizes.require_shape(shape)
    values, indices = (node.call("flatten", node[place]) for place in (0, 1))
    blank = node.call("full", [sizes.product(shape)], const(0, node.dtype()))
    return reshaped(node, node.call("scatter_elements", blank, indices, values, 0), shape)

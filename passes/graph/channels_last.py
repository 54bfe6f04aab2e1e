"""Keeping images with their channels last, from one convolution to the next.

A tile's lanes are then its output channels, whatever the size of the image. Each convolution is
put between two transposes, and the second sinks through what follows until it cancels a first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...ir import relax
from ...ir.operators import elementwise
from ...ir.operators.shapes import same_size
from ...ir.relax import Constant, Expr, Var
from ...ir.transform import Pass
from .peephole import Peephole, constant_of, permutation_of, sizes_of
from .phases import by_phases, has_phases
from .scale_shift import CONVOLUTIONS

__all__ = ["PlaceChannelsLast"]

_FEWEST_CHANNELS = 8
"""With fewer on both sides, lanes are better spent on the width of the image."""
_ALONG_ONE_AXIS = ("concat", "split", "nn.lrn", "nn.softmax", "nn.log_softmax", "nn.prelu")
_ACTIVATIONS = "relu relu6 leakyrelu elu selu gelu gelu_tanh silu softplus hardsigmoid hardswish"
_ELEMENTWISE = {
    *(operator.name for operator in elementwise.OPERATORS),
    *(f"relax.nn.{name}" for name in _ACTIVATIONS.split()),
}
_TRANSPOSED = tuple(f"{name}_transpose" for name in CONVOLUTIONS)
_REDUCTIONS = ("sum", "mean", "max", "min", "variance")


def PlaceChannelsLast() -> Pass:
    """Run the convolutions that have constant weights, and what lies between them, as NHWC."""
    return _Placer.as_pass("PlaceChannelsLast")


class _Turned(NamedTuple):
    """A tensor as it is stored: its batch, its spatial axes, and then the others."""

    tensor: Any
    spatial: int


def _stored_order(rank: int, spatial: int) -> list[int]:
    return [0, *range(rank - spatial, rank), *range(1, rank - spatial)]


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _with_channels_last(layout: str) -> str | None:
    return f"N{layout[2:]}C" if layout.startswith("NC") else None


def _new_layout(convolution: Any) -> str | None:
    """Give the layout for a convolution that has constant weights, one layout and known sizes."""
    attrs, weights = convolution.attrs, convolution.args[1]
    is_plain = isinstance(weights, Constant) and attrs.out_layout == attrs.data_layout
    is_sized = sizes_of(convolution) is not None
    return _with_channels_last(attrs.data_layout) if is_plain and is_sized else None


class _Placer(Peephole):
    triggers = tuple(f"relax.{name}" for name in (*CONVOLUTIONS, *_TRANSPOSED))

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._turned: dict[relax.Id, _Turned] = {}
        self._copies: dict[tuple[Any, ...], Any] = {}

    def visit_binding_block(self, block: Any) -> Any:
        outer, self._copies = self._copies, {}  # A branch's variables end with it.
        result, self._copies = super().visit_binding_block(block), outer
        return result

    def rewritten(self, var: Var, value: Any) -> Expr | None:
        if isinstance(value, relax.TupleGetItem):
            whole = self._stored(value.tuple_value)
            found = whole and _Turned(self.builder_.emit(whole.tensor[value.index]), whole.spatial)
        else:
            found = self._call(value)
        if found is None:
            return self._turned_back(value)
        self._turned[var.vid] = found
        if isinstance(var.struct_info, relax.TupleStructInfo):
            return None  # It is dropped if only its fields are used.
        order = _inverse(_stored_order(found.tensor.struct_info.ndim, found.spatial))
        return relax.call_operator("relax.permute_dims", found.tensor, order)

    def _turned_back(self, value: Any) -> Expr | None:
        """Merge a program's own transpose of an image with the one that it was given here."""
        if relax.is_call(value, "relax.permute_dims") and self._stored(value.args[0]):
            return self.permuted(value.args[0], permutation_of(value))  # type: ignore[no-any-return]
        return None

    def _stored(self, value: Any) -> _Turned | None:
        return self._turned.get(value.vid) if isinstance(value, Var) else None

    def _ordered(self, tensor: Any, order: Sequence[int]) -> Any:
        """Give a tensor with its axes in an order, adding those that broadcasting would."""
        if (key := (id(tensor), self.epoch, *order)) not in self._copies:
            whole, added = tensor, len(order) - tensor.struct_info.ndim
            if added and isinstance(tensor, Constant):
                whole = constant_of(tensor.data.reshape((1,) * added + tensor.data.shape))
            elif added:
                whole = self.call("expand_dims", tensor, list(range(added)))
            self._copies[key] = self.permuted(whole, order), tensor  # Holding it keeps its id.
        return self._copies[key][0]

    def _like(self, call: Any, arguments: Sequence[Any], **changes: Any) -> Any:
        return self.builder_.emit(
            relax.Call(call.op, tuple(arguments), call.attrs.updated(changes))
        )

    def _call(self, call: Any) -> _Turned | None:
        name, first = call.op.name.removeprefix("relax."), call.args[0] if call.args else None
        if name == "concat" and isinstance(first, Var):
            first = self.lookup_binding(first)
        operands = first.fields if isinstance(first, relax.Tuple) else call.args
        tensors = [e for e in operands if isinstance(e.struct_info, relax.TensorStructInfo)]
        if not tensors or any(sizes_of(each) is None for each in tensors):
            return None
        if name in (*CONVOLUTIONS, *_TRANSPOSED):
            place = self._convolution if name in CONVOLUTIONS else self._transposed
            return place(call, layout) if (layout := _new_layout(call)) else None
        rank = max(each.struct_info.ndim for each in tensors)
        stored = (self._stored(each) for each in tensors if each.struct_info.ndim == rank)
        if (known := next(filter(None, stored), None)) is None:
            return None
        if name == "reshape":
            return self._reshaped(known, sizes_of(call))
        order = _stored_order(rank, known.spatial)
        if call.op.name in _ELEMENTWISE:
            arguments = [
                self._ordered(each, order) if getattr(each.struct_info, "ndim", 0) else each
                for each in call.args
            ]
            return _Turned(self._like(call, arguments), known.spatial)
        if name == "concat" and call.attrs.axis is not None:
            parts = relax.Tuple(tuple(self._ordered(each, order) for each in tensors))
            return known._replace(
                tensor=self._like(call, [parts], axis=order.index(call.attrs.axis % rank))
            )
        changes = self._attributes(name, call, order) if known is self._stored(first) else None
        if changes is None:
            return None
        return known._replace(tensor=self._like(call, [known.tensor, *call.args[1:]], **changes))

    def _convolution(self, call: Any, layout: str) -> _Turned | None:
        (data, weights), attrs = call.args, call.attrs
        outputs, inputs = (weights.data.shape[attrs.kernel_layout.index(axis)] for axis in "OI")
        if max(outputs, inputs * attrs.groups) < _FEWEST_CHANNELS:
            return None
        # Taps and input channels join into one run. A depthwise kernel has its lanes last instead.
        taps = layout[1:-1]
        kernel = f"{taps}IO" if inputs == 1 and attrs.groups > 1 else f"O{taps}I"
        operands = (
            self._ordered(data, _stored_order(len(layout), len(taps))),
            self._ordered(weights, [attrs.kernel_layout.index(axis) for axis in kernel]),
        )
        layouts = {"data_layout": layout, "out_layout": layout, "kernel_layout": kernel}
        return _Turned(self._like(call, operands, **layouts), len(taps))

    def _transposed(self, call: Any, layout: str) -> _Turned | None:
        (data, weights), attrs = call.args, call.attrs
        spatial = len(layout) - 2
        stored = weights.data.transpose([attrs.kernel_layout.index(a) for a in f"IO{layout[1:-1]}"])
        if not has_phases(stored.shape[2:], attrs):
            return None
        image = self._ordered(data, _stored_order(len(layout), spatial))
        return _Turned(by_phases(self.call, image, stored, attrs, layout), spatial)

    def _reshaped(self, known: _Turned, sizes: Any) -> _Turned | None:
        """Follow a reshape of the channels alone, or of the spatial axes alone."""
        stored = sizes_of(known.tensor)
        space, others = stored[1 : 1 + known.spatial], stored[1 + known.spatial :]
        if not sizes or not same_size(sizes[0], stored[0]):
            return None
        for spatial in range(1, len(sizes) - 1):
            new_others, new_space = sizes[1:-spatial], sizes[-spatial:]
            pairs = ((space, new_space), (others, new_others))
            if all(same_size(math.prod(old), math.prod(new)) for old, new in pairs):
                if any(
                    len(old) == len(new) and all(map(same_size, old, new)) for old, new in pairs
                ):
                    shape = [sizes[0], *new_space, *new_others]
                    return _Turned(self.call("reshape", known.tensor, shape), spatial)
        return None

    def _attributes(self, name: str, call: Any, order: list[int]) -> dict[str, Any] | None:
        """Give the changes that make an operator work on its first argument as that is stored."""
        attrs, rank = call.attrs, len(order)
        spatial = rank - order[1]

        def moved(axis: int) -> int:
            return order.index(int(axis) % rank)

        if name == "permute_dims":
            permutation = permutation_of(call)
            stays = all(permutation[axis] == axis for axis in order[: 1 + spatial])
            return {"axes": [moved(permutation[axis]) for axis in order]} if stays else None
        if name in _ALONG_ONE_AXIS and attrs.axis is not None:
            return {"axis": moved(attrs.axis)}
        if name in _REDUCTIONS and attrs.keepdims:
            return {"axis": attrs.axis and sorted(map(moved, attrs.axis))}
        if name == "strided_slice":
            return {"axes": list(map(moved, attrs.axes))}
        if name == "nn.pad":
            widths = attrs.pad_width
            return {"pad_width": [widths[2 * axis + side] for axis in order for side in (0, 1)]}
        if name in ("nn.group_norm", "nn.instance_norm"):
            return {"channel_axis": moved(attrs.channel_axis), "axes": list(map(moved, attrs.axes))}
        is_image = name.startswith("image.resize") or (name.startswith("nn.") and "_pool" in name)
        has_layout = is_image and "layout" in attrs and spatial == rank - 2
        if has_layout and (layout := _with_channels_last(attrs.layout)):
            names = [key for key in ("layout", "out_layout") if key in attrs]
            if all(attrs[key] == attrs.layout for key in names):
                return dict.fromkeys(names, layout)
        return None

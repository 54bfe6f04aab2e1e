"""Keeping images with their channels last, from one convolution to the next.

A convolution can then be vectorized over its output channels, whatever the size of the image. Each
one is put between two transposes. The second moves past the operators that follow, as far as their
traits and layout rules allow, until it cancels the first transpose of the next convolution.
One that would keep both transposes stays as it is, if vectors along its pixels take less time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ...ir import relax, tir
from ...ir.error import InvalidValueError
from ...ir.expr import Op
from ...ir.operators import Trait
from ...ir.operators.nn.common import Window, image_letters
from ...ir.operators.shapes import same_size
from ...ir.relax import Constant, Expr, Var
from ...ir.relax.inference import operator_of
from ...ir.relax.pattern_shorthands import is_const, is_tuple_get_item, wildcard
from ...ir.relax.patterns import Match, has_trait
from ...ir.relax.relations import fields_of
from ...ir.relax.rewriting import Rules
from ...ir.target import Target
from ...ir.transform import Pass, PassContext
from ...ir.traversal import find
from .peephole import Peephole, constant_of, op, permutation_of, same_sizes, sizes_of
from .planar.matching import DTYPES
from .planar.plan import Layer, relative_time
from .transposed import by_patches, patches_of
from .winograd.plan import relative_time as winograd_time
from .winograd.transforms import TAPS

__all__ = ["PlaceChannelsLast"]

_FEWEST_CHANNELS = 8
"""With fewer inputs and fewer outputs, it is better to vectorize over the width of the image."""
_MOST_PHASES = 2
"""Along the rows of a transposed convolution whose channels stay first. Each is a shuffle more."""
_MOST_OVERLAPS = 8
"""The patches that may cover one output of such a convolution. Their sum is written out."""

_image, _weights = wildcard(), is_const()
_CONVOLUTION = has_trait(Trait.CONVOLUTION)
_TRANSPOSED_CONVOLUTION = op(*(f"nn.conv{rank}d_transpose" for rank in (1, 2, 3)))
_PLACED = _CONVOLUTION | _TRANSPOSED_CONVOLUTION | op("permute_dims")


def PlaceChannelsLast() -> Pass:
    """Run the convolutions that have constant weights, and what lies between them, as NHWC."""
    return _Placer.as_pass("PlaceChannelsLast", _RULES)


class _ChannelsLast(NamedTuple):
    """A tensor as it is stored: its batch, its spatial axes, and then the others."""

    tensor: Any
    spatial: int


def _stored_order(rank: int, spatial: int) -> list[int]:
    return [0, *range(rank - spatial, rank), *range(1, rank - spatial)]


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _new_layout(convolution: Any) -> str | None:
    """Give the layout for a convolution that has known sizes, and its channels first throughout."""
    layout = convolution.attrs.data_layout
    is_sized = None not in map(sizes_of, (convolution, convolution.args[0]))
    is_plain = layout.startswith("NC") and convolution.attrs.out_layout == layout
    return f"N{layout[2:]}C" if is_plain and is_sized else None


def _is_faster_planar(
    call: Any, weights: NDArray[Any], inputs: int, outputs: int, windows: Sequence[Window]
) -> bool:
    """Tell whether `FlattenWindows` beats a convolution that has two transposes to itself.

    It has the image and the groups of a call, and so many channels in each group.
    """
    attrs, machine, dtype = call.attrs, Target.of(None).machine, call.struct_info.dtype
    is_plain = attrs.data_layout == image_letters(len(windows)) and inputs and outputs
    if not (is_plain and dtype in DTYPES and dtype == weights.dtype.name):
        return False
    is_disabled = "relax.FlattenWindows" in PassContext.current().disabled_pass
    if is_disabled or not call.op.name.startswith("relax.nn."):
        return False
    groups, (batch, _, *sizes) = tir.const(int(attrs.groups)), sizes_of(call.args[0])
    positions = list(map(Window.positions, windows, sizes))
    layer = Layer(batch, groups, inputs, outputs, sizes, positions, windows, dtype.itemsize, True)
    products = 1.0
    if (attrs.groups, dtype, [each[:3] for each in windows]) == (1, "float32", [(TAPS, 1, 1)] * 2):
        products = winograd_time(inputs, outputs, [batch, *positions], machine)
    return relative_time(layer, machine, products) < 1


def _tensors_in(operands: Sequence[Any], m: Match) -> list[Any]:
    """List the tensors among some operands, and in the tuples among them."""
    fields = (each for operand in operands for each in _fields(operand, m) or [operand])
    kinds = relax.TensorStructInfo | relax.TupleStructInfo  # An opaque tuple has unknown sizes.
    return [each for each in fields if isinstance(each.struct_info, kinds)]


def _fields(operand: Any, m: Match) -> Sequence[Any] | None:
    return packed.fields if isinstance(packed := m.value_of(operand), relax.Tuple) else None


def _require_permuted(call: Any, result: Any, order: Sequence[int]) -> None:
    """Catch an operator whose traits or layout rule are wrong, where constant sizes show it."""
    outputs = (fields_of(each.struct_info) for each in (call, result))
    for old, new in zip(*outputs, strict=True):
        fits = old.ndim == new.ndim == len(order)
        if fits and old.sizes is not None and new.sizes is not None:
            sizes = zip((old.sizes[axis] for axis in order), new.sizes, strict=True)
            pairs = ({*map(tir.op.constant_of, pair)} - {None} for pair in sizes)
            fits = all(len(numbers) < 2 for numbers in pairs)
        if not fits:
            raise InvalidValueError(
                f"`{call.op.name}` gives {old}, but {new} once its operand's axes are in the order "
                f"{list(order)}\nCorrect the `traits` or the `layout` that it declares.",
                call.span,
            )


class _Placer(Peephole):
    trigger = _CONVOLUTION | _TRANSPOSED_CONVOLUTION

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._channels_last: dict[relax.Id, _ChannelsLast] = {}
        self._copies: dict[tuple[Any, ...], Any] = {}

    @cached_property
    def _upstream(self) -> set[relax.Id]:
        """The values that lead to a convolution or a transpose, and so may stay channels last."""
        found: set[relax.Id] = set()
        for binding in reversed(list(find(self._function, relax.VarBinding))):
            callee = getattr(binding.value, "op", None)
            if binding.var.vid in found or (callee and _PLACED.match(callee)):
                found.update(var.vid for var in find(binding.value, Var))
        return found

    def visit_binding_block(self, block: Any) -> Any:
        outer, self._copies = self._copies, {}  # A block's variables go out of scope with it.
        result, self._copies = super().visit_binding_block(block), outer
        return result

    def _restored(self, original: Any, stored: Any, spatial: int) -> Expr | None:
        """Note how the current variable is stored, and give it in the program's own layout."""
        self._channels_last[self.current.vid] = _ChannelsLast(stored, spatial)
        if isinstance(stored.struct_info, relax.TupleStructInfo):
            return None  # The original is dropped if only its fields are used.
        order = _inverse(_stored_order(stored.struct_info.ndim, spatial))
        restored = relax.call_operator("relax.permute_dims", stored, order)
        return restored.with_type(original.struct_info)  # This saves inferring the type again.

    def _stored(self, value: Any) -> _ChannelsLast | None:
        return self._channels_last.get(value.vid) if isinstance(value, Var) else None

    def _ordered(self, tensor: Any, order: Sequence[int]) -> Any:
        """Give a tensor with its axes in an order, adding those that broadcasting would."""
        if (key := (id(tensor), self.epoch, *order)) not in self._copies:
            whole, added = tensor, len(order) - tensor.struct_info.ndim
            if added and isinstance(tensor, Constant):
                whole = constant_of(tensor.data.reshape((1,) * added + tensor.data.shape))
            elif added:
                whole = self.call("expand_dims", tensor, list(range(added)))
            self._copies[key] = self.permuted(whole, order), tensor  # Its id is in the key.
        return self._copies[key][0]

    def _like(self, call: Any, arguments: Sequence[Any], **changes: Any) -> Any:
        return self.builder_.emit(
            relax.Call(call.op, tuple(arguments), call.attrs.updated(changes))
        )

    def _is_first(self, m: Match) -> bool:
        """Tell whether it would take a transpose to give the image its channels last."""
        is_transposed = getattr(m.value_of(m[_image]), "op", None) == Op.get("relax.permute_dims")
        return not (is_transposed or self._stored(m[_image]))

    def convolution(self, call: Any, m: Match) -> Expr | None:
        if (layout := _new_layout(call)) is None:
            return None
        weights, attrs = m.value(_weights), call.attrs
        outputs, inputs = (weights.data.shape[attrs.kernel_layout.index(axis)] for axis in "OI")
        if max(outputs, inputs * attrs.groups) < _FEWEST_CHANNELS:
            return None
        is_depthwise = inputs == 1 and attrs.groups > 1
        if is_depthwise and self._is_first(m):
            return None  # It is as fast along the rows, and takes less time than two transposes.
        if self._is_first(m) and self.current.vid not in self._upstream:
            sides = [weights.data.shape[attrs.kernel_layout.index(axis)] for axis in layout[1:-1]]
            windows = Window.each(sides, attrs.strides, attrs.dilation, attrs.padding)
            if _is_faster_planar(call, weights.data, inputs, outputs // int(attrs.groups), windows):
                return None
        # Taps and input channels become one contiguous reduction. A depthwise kernel has one input
        # channel, so its output channels, which are vectorized, go last instead.
        taps = layout[1:-1]
        kernel = f"{taps}IO" if is_depthwise else f"O{taps}I"
        operands = (
            self._ordered(m[_image], _stored_order(len(layout), len(taps))),
            self._ordered(weights, [attrs.kernel_layout.index(axis) for axis in kernel]),
        )
        layouts = {"data_layout": layout, "out_layout": layout, "kernel_layout": kernel}
        return self._restored(call, self._like(call, operands, **layouts), len(taps))

    def transposed_convolution(self, call: Any, m: Match) -> Expr | None:
        if (layout := _new_layout(call)) is None:
            return None
        attrs, spatial = call.attrs, len(layout) - 2
        axes = [attrs.kernel_layout.index(axis) for axis in f"IO{layout[1:-1]}"]
        weights = m.value(_weights).data.transpose(axes)
        is_empty = not weights.size or 0 in map(tir.op.constant_of, sizes_of(call))
        if attrs.groups != 1 or set(attrs.dilation) != {1} or is_empty:
            return None
        (inputs, outputs, *taps), strides = weights.shape, list(map(int, attrs.strides))
        patch, steps = patches_of(taps, strides)
        terms = math.prod(-(-side // stride) for side, stride in zip(patch, strides, strict=True))
        if self._is_first(m) and self.current.vid not in self._upstream:
            windows = [Window(count, 1, 1, count - 1, count - 1) for count in steps]
            if strides[-1] <= _MOST_PHASES and terms <= _MOST_OVERLAPS:
                if _is_faster_planar(call, weights, inputs, outputs * math.prod(patch), windows):
                    patched = by_patches(self, call, m[_image], weights, attrs.data_layout)
                    return patched  # type: ignore[no-any-return]
        image = self._ordered(m[_image], _stored_order(len(layout), spatial))
        return self._restored(call, by_patches(self, call, image, weights, layout), spatial)

    def field(self, item: Any, m: Match) -> Expr | None:
        if (whole := self._stored(item.tuple_value)) is None:
            return None
        return self._restored(item, self.builder_.emit(whole.tensor[item.index]), whole.spatial)

    def reshape(self, call: Any, m: Match) -> Expr | None:
        """Follow a reshape of the channels alone, or of the spatial axes alone."""
        known, sizes = self._stored(m[_image]), sizes_of(call)
        if known is None or not sizes or (stored := sizes_of(known.tensor)) is None:
            return None
        space, others = stored[1 : 1 + known.spatial], stored[1 + known.spatial :]
        for spatial in range(1, len(sizes) - 1) if same_size(sizes[0], stored[0]) else ():
            new_others, new_space = sizes[1:-spatial], sizes[-spatial:]
            pairs = ((space, new_space), (others, new_others))
            if all(same_size(math.prod(old), math.prod(new)) for old, new in pairs):
                if any(same_sizes(old, new) for old, new in pairs):
                    shape = [sizes[0], *new_space, *new_others]
                    return self._restored(call, self.call("reshape", known.tensor, shape), spatial)
        return None

    def transpose(self, call: Any, m: Match) -> Expr | None:
        """Follow a transpose of the channels alone. Merge any other with the one that was added."""
        if (known := self._stored(m[_image])) is None:
            return None
        permutation = permutation_of(call)
        order = _stored_order(len(permutation), known.spatial)
        if any(permutation[axis] != axis for axis in order[: 1 + known.spatial]):
            return self.permuted(m[_image], permutation)  # type: ignore[no-any-return]
        axes = [order.index(permutation[axis]) for axis in order]
        return self._restored(call, self._like(call, [known.tensor], axes=axes), known.spatial)

    def other_operator(self, call: Any, m: Match) -> Expr | None:
        """Follow an operator that is elementwise, or that has a layout rule."""
        if (operator := operator_of(call.op)) is None:
            return None
        is_elementwise = Trait.ELEMENTWISE in operator.traits
        count = len(call.args) if is_elementwise else int(operator.layout is not None)
        tensors = _tensors_in(call.args[:count], m)
        if not tensors or None in map(sizes_of, _tensors_in(call.args, m)):
            return None
        rank = max(each.struct_info.ndim for each in tensors)
        stored = (self._stored(each) for each in tensors if each.struct_info.ndim == rank)
        if (known := next(filter(None, stored), None)) is None:
            return None
        order = _stored_order(rank, known.spatial)
        changes = operator.layout(call.attrs, order) if operator.layout else {}
        if changes is None:
            return None

        def transposed(operand: Any) -> Any:
            if (fields := _fields(operand, m)) is not None:
                return relax.Tuple(tuple(map(transposed, fields)))
            if not sizes_of(operand):
                return operand
            is_known = self._stored(operand) is known
            return known.tensor if is_known else self._ordered(operand, order)

        arguments = [*map(transposed, call.args[:count]), *call.args[count:]]
        result = self._like(call, arguments, **changes)
        _require_permuted(call, result, order)
        return self._restored(call, result, known.spatial)


_RULES = Rules(
    (_CONVOLUTION(_image, _weights), _Placer.convolution),
    (_TRANSPOSED_CONVOLUTION(_image, _weights), _Placer.transposed_convolution),
    (is_tuple_get_item(wildcard()), _Placer.field),
    (op("reshape")(_image, wildcard()), _Placer.reshape),
    (op("permute_dims")(_image), _Placer.transpose),
    (wildcard()(varg_default_wildcard=True), _Placer.other_operator),
)

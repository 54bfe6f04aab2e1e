"""Calling a registered intrinsic from code that is lowered already."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations
from typing import Any

from ..ir import tir
from ..ir.arith import Analyzer, render
from ..ir.arith.polynomial import Variable
from ..ir.dtype import INT64
from ..ir.error import InvalidTypeError, InvalidValueError, VerificationError
from ..ir.module import IRModule
from ..ir.tir import Buffer, BufferLoad, BufferRegion, For, PrimExpr, PrimFunc, Stmt, Var, op
from ..ir.tir.nests import guarded, with_lets
from ..ir.tir.tensor_intrinsic import INTRINSIC_BODY, TensorIntrin
from ..ir.transform import PassContext
from ..ir.traversal import find, rewrite
from ..schedule.error import Refusal
from ..schedule.primitives.matching import Match
from ..schedule.primitives.tensorize import access_mode, instantiated

__all__ = ["call_intrinsic"]


def call_intrinsic(
    name: str, *arguments: Any, over: For | Sequence[For] = (), otherwise: Stmt | None = None
) -> Stmt:
    """Give a statement that runs an intrinsic, for a pass in the `LOOPS` phase.

    A buffer's argument is a load, and stands for the elements that it reads. With `over`, the
    loops that are being replaced, it has a dimension for each that it moves along, then its lanes.

    If the arguments do not fit, the result is `otherwise`, or without that an error that says why.
    """
    intrinsic = TensorIntrin.get(name)
    assert intrinsic is not None
    if len(arguments) != len(intrinsic.desc.params):
        raise InvalidTypeError(
            f"`{name}` takes {len(intrinsic.desc.params)} argument(s), not {len(arguments)}"
        )
    try:
        return _Call(name, intrinsic, [over] if isinstance(over, For) else over).of(arguments)
    except (InvalidValueError, Refusal, VerificationError) as error:
        if otherwise is not None:
            return otherwise
        raise InvalidValueError(
            f"the arguments do not fit `{name}`: {error.message}\n"
            "Pass `otherwise=` the statement to keep in such a case."
        ) from None


class _Call:
    def __init__(self, name: str, intrinsic: TensorIntrin, loops: Sequence[For]) -> None:
        self.name, self.intrinsic, self.loops = name, intrinsic, loops
        self.moving = {loop.loop_var for loop in loops}
        self.analyzer = Analyzer()
        self.values: dict[Var, PrimExpr] = {}
        self.windows: dict[Buffer, Buffer] = {}
        self.sources: dict[Var, Buffer] = {}
        self.lets: dict[Var, PrimExpr] = {}
        """What is evaluated once, before the intrinsic writes anything."""
        self.cells: dict[Buffer, PrimExpr] = {}
        """One-element buffers for the scalars that are passed where a buffer is wanted."""

    def of(self, arguments: Sequence[Any]) -> Stmt:
        description = self.intrinsic.desc
        if any(tir.uses_any(loop.range, self.moving) for loop in self.loops):
            raise InvalidValueError("the range of one loop depends on another")
        for param, argument in zip(description.params, arguments, strict=True):
            described = description.buffer_map.get(param)
            if isinstance(argument, int | float):
                argument = tir.const(argument, (param if described is None else described).dtype)
            if not isinstance(argument, PrimExpr):
                raise InvalidTypeError(
                    f"`{self.name}` is given a {type(argument).__name__}, not an expression\n"
                    "For a buffer, pass the load that the pattern captured."
                )
            if described is None:
                self._take_value(param, self._scalar(argument, param))
            else:
                self._take_window(described, argument)
        written = {each for each in self.windows if access_mode(description, each) != "r"}
        self._require_separate(written)
        regions = {each: BufferRegion.full(window) for each, window in self.windows.items()}
        block = instantiated(self.intrinsic, Match(regions, self.values), self.name)
        body: Stmt = tir.BlockRealize((), tir.const(True), block)
        for window in self.windows.values():
            if window in self.cells:
                body = tir.sequence(
                    tir.BufferStore(window, self.cells[window], _first(window)), body
                )
            body = tir.DeclBuffer(window, body)
            if window in self.cells:
                body = tir.Allocate(window.data, window.dtype, (_one(),), tir.const(True), body)
        body = self._lowered(body)
        if tir.has_effect(block.body):  # The bounds pass cannot see what an extern accesses.
            windows = (each for each in self.windows.values() if each not in self.cells)
            body = tir.sequence(*map(self._declared_use, windows), body)
        body = tir.AttrStmt(0, INTRINSIC_BODY, tir.StringImm(self.name), with_lets(self.lets, body))
        runs = self.analyzer.simplify(tir.intrinsics.all_of(*(e.extent > 0 for e in self.loops)))
        return guarded(runs, body)

    def _once(self, name: str, value: PrimExpr) -> PrimExpr:
        if tir.uses_any(value, self.moving) or (self.loops and tir.has_effect(value)):
            raise InvalidValueError(f"`{value}` changes as the loops run")
        if not tir.reads_memory(value) and not list(find(value, tir.Call)):
            return value
        self.lets[var := Var(name, value.dtype)] = value
        return var

    def _scalar(self, value: PrimExpr, wanted: Var | Buffer) -> PrimExpr:
        is_size = isinstance(wanted, Var) and wanted.dtype.is_integer and value.dtype is INT64
        if value.dtype is not wanted.dtype and not is_size:
            raise InvalidValueError(f"`{wanted.name}` is {wanted.dtype}, not {value.dtype}")
        return self._once(wanted.name, value)

    def _take_value(self, wanted: PrimExpr, value: PrimExpr) -> None:
        if isinstance(wanted, Var) and wanted not in self.values:
            self.values[wanted] = value
        elif not self.analyzer.can_prove_equal(tir.substitute(wanted, self.values), value):
            expected = tir.substitute(wanted, self.values)
            raise InvalidValueError(f"a size is {value}, but must be {expected}")

    def _take_window(self, described: Buffer, argument: PrimExpr) -> None:
        if isinstance(argument, BufferLoad):
            window = self._window(described, argument)
        else:
            window = tir.decl_buffer([_one()] * described.ndim, described.dtype, described.name)
            self.cells[window] = self._scalar(argument, described)
        for wanted, extent in zip(described.shape, window.shape, strict=True):
            self._take_value(wanted, extent)
        self.windows[described] = window

    def _window(self, described: Buffer, load: BufferLoad) -> Buffer:
        source = load.buffer
        if source.dtype is not described.dtype:
            raise InvalidValueError(f"`{described.name}` is {described.dtype}, not {source.dtype}")
        if load.predicate is not None:
            raise InvalidValueError(f"`{source.name}` is accessed under a mask")
        if source.ndim != 1 or source.strides or not op.is_constant(source.elem_offset, 0):
            raise InvalidValueError(f"`{source.name}` is not flat, as it is in the LOOPS phase")
        self.sources[source.data] = source
        start, axes = self._axes(load.indices[0])
        for axis, size in enumerate(described.shape):
            if len(axes) < described.ndim and op.is_constant(size, 1):
                axes.insert(axis, (_one(), _one()))
        if len(axes) != described.ndim:
            raise InvalidValueError(
                f"`{described.name}` has {described.ndim} dimension(s), unlike `{load}`"
            )
        shape, strides = [extent for extent, _ in axes], [stride for _, stride in axes]
        return tir.decl_buffer(shape, source.dtype, source.name, source.data, strides, start)

    def _axes(self, index: PrimExpr) -> tuple[PrimExpr, list[tuple[PrimExpr, PrimExpr]]]:
        """Give the first element of an access, and the extent and stride of each dimension."""
        lanes: list[tuple[PrimExpr, PrimExpr]] = []
        if isinstance(index, tir.Ramp):
            lanes, index = [(tir.const(index.lanes, INT64), index.stride)], index.base
        if index.dtype.lanes > 1:
            raise InvalidValueError(f"the lanes of `{index}` are not evenly spaced")
        axes = []
        for loop in self.loops:
            if tir.uses_any(index, {loop.loop_var}):
                step, rest = self.analyzer.polynomial(index).split(Variable.of(loop.loop_var))
                axes.append((loop.extent, render(step)))
                index = render(rest) + render(step) * loop.min
        axes = [(self._once("size", n), self._once("stride", step)) for n, step in (*axes, *lanes)]
        return self._once("start", op.cast(index, INT64)), axes

    def _require_separate(self, written: set[Buffer]) -> None:
        """An implementation may order its work as it likes, which only separate windows allow."""
        for output in written:
            window = self.windows[output]
            if window in self.cells:
                raise InvalidValueError(f"`{output.name}` is written, so it needs a load")
            if not self._is_one_to_one(window):
                raise InvalidValueError(f"`{output.name}` may hold one element twice")
            if self.loops and any(tir.uses_any(v, {window.data}) for v in self.lets.values()):
                raise InvalidValueError(f"an argument reads `{window.name}`, which the loops write")
        for (output, one), (other, another) in permutations(self.windows.items(), 2):
            if output in written and one.data is another.data:
                if not (self._precedes(one, another) or self._precedes(another, one)):
                    raise InvalidValueError(f"`{output.name}` may overlap `{other.name}`")

    def _is_one_to_one(self, window: Buffer) -> bool:
        span: PrimExpr = tir.const(0, INT64)
        for extent, stride in reversed(list(zip(window.shape, window.strides, strict=True))):
            step = op.maximum(stride, -stride)
            if not op.is_constant(extent, 1) and not self.analyzer.can_prove(span < step):
                return False
            span += (extent - 1) * step
        return True

    def _precedes(self, one: Buffer, another: Buffer) -> bool:
        strides = (*one.strides, *another.strides)
        last = one.flat_index([extent - 1 for extent in one.shape])
        return one.dtype is another.dtype and all(
            map(self.analyzer.can_prove, (last < another.elem_offset, *(s >= 0 for s in strides)))
        )

    def _declared_use(self, window: Buffer) -> Stmt:
        """Give a pointer that nothing uses, but whose extent is checked against its memory."""
        first = last = window.elem_offset
        for extent, stride in zip(window.shape, window.strides, strict=True):
            first += (extent - 1) * op.minimum(stride, 0)
            last += (extent - 1) * op.maximum(stride, 0)
        start, count = map(self.analyzer.simplify, (first, last - first + 1))
        return tir.Evaluate(self.sources[window.data].access_ptr("r", offset=start, extent=count))

    def _lowered(self, body: Stmt) -> Stmt:
        """Take the implementation through lowering alone, and have it use the caller's buffers."""
        from .lowering import LOWERING  # A plugin's import should stay quick.
        from .lowering.bounds import IS_FRAGMENT

        fragment = PrimFunc((*self.sources, *tir.free_variables(body)), body)
        module = IRModule({"main": fragment.with_attr(IS_FRAGMENT, True)})
        for each in LOWERING:
            module = each.make().apply(module, PassContext.current())

        def redirect(node: Any) -> Any:
            match node:
                case Buffer() if node.data in self.sources:
                    source = self.sources[node.data]
                    return source if source.dtype is node.dtype else None
                case tir.DeclBuffer() if self.sources.get(node.buffer.data) is node.buffer:
                    return node.body
            return None

        lowered = module["main"]
        assert isinstance(lowered, PrimFunc)
        return rewrite(lowered.body, redirect)


def _one() -> PrimExpr:
    return tir.const(1, INT64)


def _first(cell: Buffer) -> tuple[PrimExpr, ...]:
    return (tir.const(0, INT64),) * cell.ndim

"""The graph builder: a `BlockBuilder` that tracks what is known of each value at compile time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from .. import relax, services, tir
from ..dtype import INT64
from ..error import InvalidTypeError
from ..expr import GlobalVar
from ..operators import Trait
from ..operators.shapes import number_of, same_size
from ..relax.builtins import shape_to_tensor
from ..relax.tensors import kernel_of
from ..traversal import find, walk
from .data_dependence import ORDER_PRESERVING, DataDependence
from .folding import FOLDED_OPERATORS, MAX_FOLDED_ELEMENTS, FoldedTensor, folded, folded_tensor
from .sizes import Size, Sizes, formatted, is_number
from .tracing import leaves, map_leaves
from .values import NO_TENSOR, TensorSequence, dtype_of, shape_of

__all__ = ["GraphBuilder", "Region"]

_MAX_INTERPRETED_ELEMENTS = 1024
"""A larger constant is evaluated by a compiled kernel, which then beats the interpreter."""


class _Dependence(IntEnum):
    """What a value depends on. A result's is the greatest of its operands'."""

    SMALL_CONSTANTS = 0
    """It and all that it is computed from are small, so evaluating it costs little."""
    CONSTANTS = 1
    INPUT_SIZES = 2
    DATA = 3


def _is_small(value: Any) -> bool:
    held = value.struct_info
    if not isinstance(held, relax.TensorStructInfo) or held.sizes is None:
        return False
    shape = shape_of(value)
    return all(isinstance(size, int) for size in shape) and math.prod(shape) <= MAX_FOLDED_ELEMENTS


def _is_tensor(value: Any) -> bool:
    if isinstance(value, TensorSequence):
        raise InvalidTypeError(NO_TENSOR)
    return isinstance(value, relax.Var | relax.Constant)


def _is_elementwise(name: str) -> bool:
    operator = services.operators.get().get(f"relax.{name}")
    return operator is not None and Trait.ELEMENTWISE in operator.traits


class Region(NamedTuple):
    """A branch, or the body of a loop."""

    sequence: relax.SeqExpr
    results: list[Any]


class GraphBuilder(relax.BlockBuilder):
    """Builds Relax functions for a front end, and opens their dataflow blocks by itself.

    `call` folds arithmetic on shapes. Its result is then a symbolic tensor: a variable with no
    binding, whose elements are size expressions. `materialized` emits the code that computes it.
    """

    def __init__(self, *, assumes: bool = True) -> None:
        """With `assumes`, symbolic sizes that meet in a broadcast are assumed to be equal."""
        super().__init__()
        self._assumes = assumes
        self.sizes, self.data = Sizes(()), DataDependence(self, (), {})
        self.depth = 0
        """How many branches and loops are open."""
        self.path: list[str] = []
        """The labels of the open `located` blocks."""
        self._dependences: dict[relax.Var, _Dependence] = {}
        self._depths: dict[Any, int] = {}
        self._symbolic: dict[relax.Var, FoldedTensor] = {}
        self._evaluated: dict[relax.Var, Any] = {}

    @contextmanager
    def function(
        self,
        name: str,
        params: relax.Var | Sequence[relax.Var] | None = None,
        attrs: Mapping[str, Any] | None = None,
        pure: bool = True,
        private: bool = False,
        *,
        sizes: Sizes | None = None,
        specialized: Mapping[str, Any] | None = None,
    ) -> Iterator[None]:
        """Open a function. `specialized` holds the values that `NeedsValue` asked for, by name."""
        listed = [params] if isinstance(params, relax.Var) else params or []
        self.sizes = sizes or Sizes(v for each in listed for v in find(self.type_of(each), tir.Var))
        self.sizes.check = self._check_sizes
        self.data = DataDependence(self, listed, specialized or {})
        with super().function(name, params, attrs, pure, private):
            self._next_block(is_dataflow=True)
            yield

    def emit_func_output(
        self, output: Any, params: relax.Var | Sequence[relax.Var] | None = None
    ) -> GlobalVar:
        """End the function, which will first check what was assumed of its sizes."""
        result = self.emit_output(map_leaves(self.materialized, output))
        self._next_block(is_dataflow=False)
        self._sequences[-1].insert(0, self._checks(self.sizes.conditions.values()))
        return super().emit_func_output(result, params)

    @contextmanager
    def located(self, label: str, origin: str | None = None) -> Iterator[None]:
        """Label what is emitted: in failed run-time checks, and as `origin` in the profiler."""
        outer = self.origins
        self.origins = outer if origin is None else (origin,)
        self.path.append(label)
        try:
            yield
        finally:
            self.origins = outer
            self.path.pop()

    # What is known of a value.

    def _dependence(self, value: Any) -> _Dependence:
        if isinstance(value, relax.Var):  # A parameter has no entry.
            return self._dependences.get(value, _Dependence.DATA)
        is_small = isinstance(value, relax.Constant) and value.data.size <= MAX_FOLDED_ELEMENTS
        return _Dependence.SMALL_CONSTANTS if is_small else _Dependence.CONSTANTS

    def _dependence_of_sizes(self, *sizes: Size) -> _Dependence:
        return _Dependence.DATA if self.sizes.depends_on_data(*sizes) else _Dependence.INPUT_SIZES

    def is_constant(self, value: Any) -> bool:
        return self._dependence(value) <= _Dependence.CONSTANTS

    def is_true(self, value: Any) -> bool:
        return self.is_constant(value) and bool(self.evaluate(value))

    def is_from_data(self, value: Any) -> bool:
        """Tell whether a tensor depends on the contents of inputs, and not only on their sizes."""
        return self._dependence(value) is _Dependence.DATA

    def is_symbolic(self, value: Any) -> bool:
        return value in self._symbolic

    def is_opaque(self, value: Any) -> bool:
        """Tell whether a tensor depends on data, and has no size expressions for its elements."""
        return self.is_from_data(value) and not self.is_symbolic(value)

    def depth_of(self, value: Any) -> int:
        """Count the branches and loops around a value's definition."""
        return self._depths.get(value, self.depth)

    def elements(self, value: Any) -> FoldedTensor:
        """Give a tensor's contents. Data-dependent integers become variables, read at run time."""
        if value in self._symbolic:
            return self._symbolic[value]
        if self.is_from_data(value) and not dtype_of(value).is_float:
            return folded_tensor(self.data.read(value), shape_of(value), dtype_of(value))
        array = self.evaluate(value)
        return folded_tensor(array.ravel().tolist(), array.shape, dtype_of(value))

    def evaluate(self, value: Any) -> Any:
        """Give a tensor's contents as an array. Unless it is constant, specialize on them."""
        if not self.is_constant(value):
            known, request = self.data.specialization(value)
            return request() if known is None else known
        pending = [value] if isinstance(value, relax.Var) else []
        while pending:  # Chains can be too long for recursion.
            bound = self.lookup_binding(pending[-1])
            assert bound is not None
            if later := [var for var in find(bound, relax.Var) if var not in self._evaluated]:
                pending += later
            elif (var := pending.pop()) not in self._evaluated:
                self._evaluated[var] = self._contents(bound)
        return self._contents(value)

    def _contents(self, value: Any) -> Any:
        match value:
            case relax.Constant():
                return np.asarray(value.data)
            case relax.TupleGetItem():
                return self._contents(value.tuple_value)[value.index]
            case relax.Var():
                return self._evaluated[value]
        from ..interpreter import run  # Most graphs never need it.

        operator = services.operators.get()[value.op.name]
        kernel = kernel_of(lambda *operands: operator.apply(operands, value.attrs), value.args, {})
        inputs = list(map(self._contents, kernel.arguments))
        outputs = [
            np.zeros(list(map(number_of, buffer.shape)), buffer.dtype.numpy)
            for buffer in list(kernel.function.buffer_map.values())[len(inputs) :]
        ]
        is_large = any(each.size > _MAX_INTERPRETED_ELEMENTS for each in (*inputs, *outputs))
        (services.compiler.get().evaluate if is_large else run)(kernel.function, *inputs, *outputs)
        return outputs if isinstance(value.struct_info, relax.TupleStructInfo) else outputs[0]

    # Symbolic tensors.

    def _from_elements(self, value: FoldedTensor) -> Any:
        shape = value.elements.shape
        if not value.is_symbolic:
            return relax.const(np.array(value.elements.tolist(), value.dtype.numpy).reshape(shape))
        var = relax.Var("sizes", relax.TensorStructInfo(shape, value.dtype))
        self._symbolic[var] = value
        self._dependences[var] = self._dependence_of_sizes(*value.elements.flat)
        return var

    def vector(self, sizes: Sequence[Size]) -> Any:
        """Give an int64 tensor of some sizes."""
        simple = list(map(self.sizes.simplified, sizes))
        return self._from_elements(folded_tensor(simple, [len(sizes)], INT64))

    def scalar(self, size: Size) -> Any:
        """Give a size as an int64 tensor with no dimensions."""
        return self._from_elements(folded_tensor([self.sizes.simplified(size)], [], INT64))

    def materialized(self, value: Any) -> Any:
        """Give a tensor that a kernel can read, by emitting the code for a symbolic one."""
        if isinstance(value, TensorSequence):
            raise InvalidTypeError("a sequence cannot be the result of a model or of a branch")
        if not isinstance(value, relax.Var) or value not in self._symbolic:
            return value
        elements, dtype = self._symbolic[value].elements, dtype_of(value)
        if elements.ndim == 1 and dtype is INT64:
            if all(self.sizes.proves(each >= 0) for each in elements):
                return self.bind(shape_to_tensor(relax.ShapeExpr(tuple(elements))))
        scalars = [self.call("full", [], each, dtype) for each in elements.flat]
        if not elements.ndim:
            return scalars[0]
        return self.call("reshape", self.call("stack", scalars), elements.shape)

    # Emitting operators.

    def call(self, name: str, /, *arguments: Any, name_hint: str = "", **attributes: Any) -> Any:
        """Give the result of `relax.op.<name>`, or a list of them. Shape arithmetic is folded."""
        tensors = list(filter(_is_tensor, leaves(arguments)))
        if name in FOLDED_OPERATORS and tensors and not attributes:
            if all(map(self._is_foldable, tensors)):
                given = map_leaves(lambda x: self.elements(x) if _is_tensor(x) else x, arguments)
                if (result := folded(self.sizes, name, given)) is not None:
                    return self._from_elements(result)
        given = map_leaves(self.materialized, arguments)
        if self._assumes and len(tensors) == len(given) > 1 and _is_elementwise(name):
            given = self.aligned(given)
        attributes = {key: self.materialized(each) for key, each in attributes.items()}
        result = self.bind(relax.call_operator(f"relax.{name}", *given, **attributes), name_hint)
        if name in ORDER_PRESERVING and tensors and self.is_from_data(result) and _is_small(result):
            self.data.note_pieces(result, name, tensors)
        return result

    def _is_foldable(self, value: Any) -> bool:
        return self.is_symbolic(value) or self._dependence(value) is _Dependence.SMALL_CONSTANTS

    def call_dynamic(self, shapes: Sequence[Sequence[Size]], name: str, *arguments: Any) -> Any:
        """Call an operator whose results have data-dependent sizes, each None in `shapes`."""
        given = map_leaves(self.materialized, arguments)
        return self.bind(relax.call_operator(f"relax.{name}", *given), shapes=shapes)

    def bind(self, expr: Any, name_hint: str = "", shapes: Sequence[Sequence[Size]] = ()) -> Any:
        """Emit any expression. Give its variable, or a list of them if it is a tuple.

        A tensor of unknown shape gets one: from `shapes`, or else of new data-dependent sizes.
        """
        var = self.emit(expr, name_hint)
        self._note(var, self._dependence_of_binding(var))
        return self.unpacked(var, name_hint, shapes)

    def _dependence_of_binding(self, var: relax.Var) -> _Dependence:
        bound: Any = self.lookup_binding(var)
        arguments = bound.args if isinstance(bound, relax.Call) else [bound]
        if any(map(self.is_from_data, arguments)):
            return _Dependence.DATA
        if any(each.sizes is None for each in find(self.type_of(var), relax.TensorStructInfo)):
            return _Dependence.DATA
        parts = list(walk(bound))
        if any(isinstance(each, GlobalVar | relax.ExternFunc) for each in parts):
            return _Dependence.DATA  # Only operators can be evaluated at compile time.
        found = list(map(self._dependence, filter(_is_tensor, parts)))
        if isinstance(bound, relax.Call):
            literals = tuple(each for each in arguments if not isinstance(each, relax.Var))
            if sizes := list(find(relax.Call(bound.op, literals, bound.attrs), tir.Var)):
                found.append(self._dependence_of_sizes(*sizes))
        own = _Dependence.SMALL_CONSTANTS if _is_small(var) else _Dependence.CONSTANTS
        return max([own, *found])

    def _note(self, var: relax.Var, dependence: _Dependence) -> None:
        self._dependences[var], self._depths[var] = dependence, self.depth

    def unpacked(
        self, var: relax.Var, name_hint: str, shapes: Sequence[Sequence[Size]] = ()
    ) -> Any:
        """Give a variable as `bind` does: a tuple as a list of its fields."""
        held: Any = var.struct_info
        if isinstance(held, relax.TupleStructInfo):
            return [
                self.bind(var[k], name_hint and f"{name_hint}_{k}", shapes[k : k + 1])
                for k in range(len(held.fields))
            ]
        if not isinstance(held, relax.TensorStructInfo) or held.sizes is not None or held.ndim < 0:
            return var
        return self.with_shape(var, shapes[0] if shapes else [None] * held.ndim)

    def with_shape(self, value: Any, shape: Sequence[Size | None]) -> Any:
        """Cast a tensor to a shape that equals its own. None is a new data-dependent size."""
        is_sized = value.struct_info.sizes is not None
        if is_sized and all(map(same_size, shape_of(value), shape)):
            return value
        sizes = [self.data.new_size() if size is None else size for size in shape]
        value = self.materialized(value)
        var = self.match_cast(value, relax.TensorStructInfo(sizes, value.struct_info.dtype))
        self._note(var, max(self._dependence(value), self._dependence_of_sizes(*sizes)))
        return var

    def aligned(self, tensors: Sequence[Any], own_axes: int = 0) -> list[Any]:
        """Cast tensors so that sizes which broadcast together are one expression.

        A kernel then need not test at run time which is 1. The last `own_axes` are left alone.
        """
        shapes = list(map(shape_of, tensors))
        if all(isinstance(size, int) for shape in shapes for size in shape):
            return list(tensors)
        leads = [shape[: max(len(shape) - own_axes, 0)] for shape in shapes]
        common, result = self.sizes.broadcast(leads), []
        for tensor, shape, lead in zip(tensors, shapes, leads, strict=True):
            sizes = map(self._aligned_size, lead, common[len(common) - len(lead) :])
            result.append(self.with_shape(tensor, [*sizes, *shape[len(lead) :]]))
        return result

    def _aligned_size(self, size: Size, common: Size) -> Size:
        sizes = self.sizes
        if is_number(sizes.simplified(size), 1):
            return 1
        may_be_one = sizes.depends_on_data(size, common)
        return size if may_be_one and not sizes.proves_equal(size, common) else common

    # Run-time checks, and the regions of control flow.

    def check(self, scalar: Any, wanted: tir.PrimExpr, name: str) -> None:
        """Match a scalar to a value, or bind a new variable to it. A failure shows `name`."""
        self.match_cast(scalar, relax.PrimStructInfo(wanted.dtype, wanted), name)

    def _check_sizes(self, condition: tir.PrimExpr, holds: bool, message: str) -> None:
        name = f"{formatted(condition)} (or else, in `{'/'.join(self.path)}`, {message})"
        self.check(relax.PrimValue(condition), tir.const(holds), name)

    def _checks(self, conditions: Iterable[tir.PrimExpr]) -> relax.BindingBlock:
        self.begin_block(is_dataflow=False)
        for condition in conditions:
            self.check(relax.PrimValue(condition), tir.const(True), formatted(condition))
        return self.end_block()

    def region(
        self,
        build: Callable[[], list[Any]],
        counter: tir.Var | None = None,
        carried: Sequence[relax.Var] = (),
    ) -> Region:
        """Build a branch or the body of a loop, which first checks what it assumed."""
        results: list[Any] = []

        def emit() -> relax.Tuple:
            self._next_block(is_dataflow=True)
            with self.sizes.branch() as assumed, self.data.scope():
                if counter is not None:
                    self._in_scope.update(dict.fromkeys((counter, *carried)))
                    self.sizes.add_data_dependent(counter, self.data.specialization(counter)[1])
                for var in carried:
                    self._note(var, _Dependence.DATA)
                results.extend(map(self.materialized, build()))
            self._sequences[-1].insert(0, self._checks(assumed))
            return relax.Tuple(tuple(results))

        self.depth += 1
        try:
            return Region(self._built(emit), results)
        finally:
            self.depth -= 1

    def bind_control_flow(self, expr: Any, shapes: Sequence[Sequence[Size | None]]) -> list[Any]:
        """Emit an `if` or a loop, which no dataflow block may hold, and give its results."""
        self._next_block(is_dataflow=False)
        try:
            var = self.emit(expr)
        finally:
            self._next_block(is_dataflow=True)
        self._note(var, _Dependence.DATA)
        return list(self.unpacked(var, "", shapes))

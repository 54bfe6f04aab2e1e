"""The Relax function that is being built, and what is known of its values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .. import relax, tir
from ..dtype import INT64
from ..error import InvalidTypeError
from ..interpreter import run
from ..module import IRModule
from ..operators.shapes import same_size
from ..providers import provided
from ..relax.analysis import remove_all_unused
from ..relax.builtins import shape_to_tensor
from ..relax.locality import with_exact_outputs
from ..relax.tensors import kernel_of
from ..traversal import find
from .folding import FOLDED_OPERATORS, MOST_ELEMENTS, Small, folded, small_of
from .from_data import IN_ORDER, Data
from .sizes import Size, Sizes, is_number, plain_size, spelt
from .values import NO_TENSOR, TensorSequence, dtype_of, shape_of

__all__ = ["Graph", "Nested"]

_BROADCASTING = (
    *("add", "subtract", "multiply", "divide", "mod", "floor_mod", "power", "maximum", "minimum"),
    *("where", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor"),
    *("left_shift", "right_shift"),
)
_MOST_INTERPRETED_ELEMENTS = 1024


def _is_small(value: Any) -> bool:
    if not isinstance(value.struct_info, relax.TensorStructInfo):
        return False
    shape = shape_of(value)
    return all(isinstance(size, int) for size in shape) and math.prod(shape) <= MOST_ELEMENTS


def _tensors_in(arguments: Sequence[Any]) -> Iterator[Any]:
    for each in arguments:
        if isinstance(each, list):
            yield from _tensors_in(each)
        elif isinstance(each, relax.Var | relax.Constant):
            yield each
        elif isinstance(each, TensorSequence):
            raise InvalidTypeError(NO_TENSOR)


def _with_tensors(change: Callable[[Any], Any], argument: Any) -> Any:
    if isinstance(argument, list):
        return [_with_tensors(change, each) for each in argument]
    return change(argument) if isinstance(argument, relax.Var | relax.Constant) else argument


class Nested(NamedTuple):
    """A branch, or the body of a loop."""

    sequence: relax.SeqExpr
    results: list[Any]


class Graph:
    """A small tensor of symbolic sizes is a variable that is bound only if it is needed as data."""

    def __init__(
        self, params: Sequence[relax.Var], sizes: Sizes, answers: Mapping[str, Any]
    ) -> None:
        """`answers` are the values that this form of the model is for, by their labels."""
        self.sizes, self._params = sizes, tuple(params)
        self.data = Data(self, params, answers)
        sizes.check = self._check_sizes
        self.node_count = 0
        self.depth = 0
        """How many branches and loops are open."""
        self.path: list[str] = []
        """Names the node that is being converted, after those that it is in."""
        self._builder = relax.BlockBuilder()
        self._blocks: list[relax.BindingBlock] = []
        self._from_data: dict[relax.Var, bool] = dict.fromkeys(params, True)
        """For each variable that is not constant, whether it depends on more than open sizes."""
        self._depths: dict[Any, int] = {}
        self._cheap: set[relax.Var] = set()
        """The variables that come from small constants by small steps."""
        self._symbolic: dict[relax.Var, Small] = {}
        self._evaluated: dict[relax.Var, Any] = {}
        self._builder.origins = ()
        self._builder.begin_scope(params)
        self._builder.begin_block(is_dataflow=True)

    @contextmanager
    def naming(self, name: str) -> Iterator[None]:
        """Have the profiler show a name for what is emitted."""
        outer, self._builder.origins = self._builder.origins, (name,)
        try:
            yield
        finally:
            self._builder.origins = outer

    def small(self, value: Small) -> Any:
        """Give a tensor of some numbers and sizes."""
        shape = value.elements.shape
        if not value.is_symbolic:
            return relax.const(np.array(value.elements.tolist(), value.dtype.numpy).reshape(shape))
        var = relax.Var("sizes", relax.TensorStructInfo(shape, value.dtype))
        self._symbolic[var], self._from_data[var] = value, self.sizes.is_inner(*value.elements.flat)
        return var

    def vector(self, sizes: Sequence[Size]) -> Any:
        return self.small(small_of(list(map(self.sizes.simplified, sizes)), [len(sizes)], INT64))

    def scalar(self, size: Size) -> Any:
        return self.small(small_of([self.sizes.simplified(size)], [], INT64))

    def is_constant(self, value: Any) -> bool:
        return value not in self._from_data

    def is_true(self, value: Any) -> bool:
        return self.is_constant(value) and bool(self.evaluate(value))

    def is_from_data(self, value: Any) -> bool:
        """Tell whether a tensor depends on the contents of inputs, if only through inner sizes."""
        return self._from_data.get(value, False)

    def is_opaque(self, value: Any) -> bool:
        """Tell whether a tensor is from data, and is not known even in terms of sizes."""
        return self.is_from_data(value) and value not in self._symbolic

    def _is_at_hand(self, value: Any) -> bool:
        if isinstance(value, relax.Constant):
            return value.data.size <= MOST_ELEMENTS
        return value in self._symbolic or value in self._cheap

    def elements(self, value: Any) -> Small:
        """Give the contents of a tensor, at least symbolically. Integers from data become sizes."""
        if value in self._symbolic:
            return self._symbolic[value]
        if self.is_from_data(value) and not dtype_of(value).is_float:
            return small_of(self.data.read(value), shape_of(value), dtype_of(value))
        array = self.evaluate(value)
        return small_of(array.ravel().tolist(), array.shape, dtype_of(value))

    def check(self, scalar: Any, wanted: tir.PrimExpr, name: str) -> None:
        """Match a scalar to a value or a new variable. An error names it."""
        self._builder.match_cast(scalar, relax.PrimStructInfo(wanted.dtype, wanted), name)

    def _check_sizes(self, condition: tir.PrimExpr, holds: bool, message: str) -> None:
        name = f"{spelt(condition)} (or else, in `{'/'.join(self.path)}`, {message})"
        self.check(relax.PrimValue(condition), tir.const(holds), name)

    def evaluate(self, value: Any) -> Any:
        """Give the contents of a tensor that must be known now."""
        if not self.is_constant(value):
            answer, ask = self.data.question(value)
            return ask() if answer is None else answer
        pending = [value] if isinstance(value, relax.Var) else []
        while pending:  # Chains can be too long for recursion.
            bound = self._builder.lookup_binding(pending[-1])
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
        operator = provided("operators")[value.op.name]
        kernel = kernel_of(lambda *operands: operator.apply(operands, value.attrs), value.args, {})
        inputs = list(map(self._contents, kernel.arguments))
        outputs = [
            np.zeros(list(map(plain_size, buffer.shape)), buffer.dtype.numpy)
            for buffer in list(kernel.function.buffer_map.values())[len(inputs) :]
        ]
        is_large = any(each.size > _MOST_INTERPRETED_ELEMENTS for each in (*inputs, *outputs))
        (provided("evaluator") if is_large else run)(kernel.function, *inputs, *outputs)
        return outputs if isinstance(value.struct_info, relax.TupleStructInfo) else outputs[0]

    def emit(self, expr: Any, shapes: Sequence[Sequence[Size | None]] = ()) -> Any:
        """Bind an expression. Give its variable, or a list of them if it has several results.

        `shapes` tell what is known of those of the results, where their types leave them open.
        """
        var = self._builder.emit(expr)
        bound: Any = self._builder.lookup_binding(var)
        if isinstance(bound, relax.Call):
            operands = list(find(relax.Tuple(bound.args), relax.Var))
            literals = [each for each in bound.args if not isinstance(each, relax.Var)]
            sizes = list(find(relax.Call(bound.op, tuple(literals), bound.attrs), tir.Var))
            constants = (c for each in literals for c in find(each, relax.Constant))
            tensors: list[Any] = [*operands, *constants]
        else:
            sizes, tensors = [], list(find(bound, relax.Var))
        is_measured = any(
            each.sizes is None for each in find(self._builder.type_of(var), relax.TensorStructInfo)
        )
        if is_measured or sizes or not all(map(self.is_constant, tensors)):
            is_inner = is_measured or self.sizes.is_inner(*sizes)
            self._note(var, is_inner or any(map(self.is_from_data, tensors)))
        elif _is_small(var) and all(map(self._is_at_hand, tensors)):
            self._cheap.add(var)
        return self._fields(var, shapes)

    def depth_of(self, value: Any) -> int:
        """Count the branches and loops that a value is inside."""
        return self._depths.get(value, self.depth)

    def is_symbolic(self, value: Any) -> bool:
        return value in self._symbolic

    def _note(self, var: relax.Var, is_from_data: bool) -> None:
        self._from_data[var], self._depths[var] = is_from_data, self.depth

    def _fields(self, var: relax.Var, shapes: Sequence[Sequence[Size | None]]) -> Any:
        held: Any = var.struct_info
        if isinstance(held, relax.TupleStructInfo):
            fields = (relax.TupleGetItem(var, place) for place in range(len(held.fields)))
            return [self.emit(field, shapes[k : k + 1]) for k, field in enumerate(fields)]
        if not isinstance(held, relax.TensorStructInfo) or held.sizes is not None:
            return var
        return self.shaped(var, shapes[0] if shapes else [None] * held.ndim)

    def measured(self, shapes: Sequence[Sequence[Size | None]], name: str, *arguments: Any) -> Any:
        """Emit an operator whose sizes come from data, and whose results have these shapes."""
        given = _with_tensors(self.real, list(arguments))
        return self.emit(relax.call_operator(f"relax.{name}", *given), shapes)

    def call(self, name: str, *arguments: Any, **attributes: Any) -> Any:
        """Give the result of an operator: worked out now if it is shape arithmetic."""
        tensors = list(_tensors_in(arguments))
        if name in FOLDED_OPERATORS and tensors and not attributes:
            if all(map(self._is_at_hand, tensors)):
                known = {id(each): self.elements(each) for each in tensors}
                given = _with_tensors(lambda each: known[id(each)], list(arguments))
                operands = [known[id(each)] for each in tensors]
                if (result := folded(self.sizes, name, given, operands)) is not None:
                    return self.small(result)
        given = _with_tensors(self.real, list(arguments))
        if name in _BROADCASTING:
            given = self.aligned(given)
        result = self.emit(relax.call_operator(f"relax.{name}", *given, **attributes))
        if name in IN_ORDER and self.is_from_data(result) and _is_small(result):
            self.data.note_pieces(result, name, tensors)
        return result

    def real(self, value: Any) -> Any:
        """Give a tensor as data that a kernel can read."""
        if isinstance(value, TensorSequence):
            raise InvalidTypeError("a sequence cannot be the result of a model or of a branch")
        if value not in self._symbolic:
            return value
        elements, dtype = self._symbolic[value]
        if elements.ndim == 1 and dtype is INT64:
            if all(self.sizes.proves(each >= 0) for each in elements):
                return self.emit(shape_to_tensor(relax.ShapeExpr(tuple(elements))))
        scalars = [self.call("full", [], each, dtype) for each in elements.flat]
        if not elements.ndim:
            return scalars[0]
        return self.call("reshape", self.call("stack", scalars), elements.shape)

    def shaped(self, value: Any, shape: Sequence[Size | None]) -> Any:
        """Respell a tensor's shape as one that it is assumed to equal. None is a new inner size."""
        is_sized = value.struct_info.sizes is not None
        if is_sized and all(map(same_size, shape_of(value), shape)):
            return value
        sizes = [self.data.new_size() if size is None else size for size in shape]
        value = self.real(value)
        var = self._builder.match_cast(
            value, relax.TensorStructInfo(sizes, value.struct_info.dtype)
        )
        self._note(var, self.is_from_data(value) or self.sizes.is_inner(*sizes))
        return var

    def aligned(self, tensors: Sequence[Any], own_axes: int = 0) -> list[Any]:
        """Spell alike the sizes of tensors that broadcast, but for their last `own_axes`."""
        shapes = list(map(shape_of, tensors))
        if all(isinstance(size, int) for shape in shapes for size in shape):
            return list(tensors)
        leads = [shape[: max(len(shape) - own_axes, 0)] for shape in shapes]
        common, result = self.sizes.broadcast(leads), []
        for tensor, shape, lead in zip(tensors, shapes, leads, strict=True):
            pairs = zip(lead, common[len(common) - len(lead) :], strict=True)
            sizes = [self._respelt(*pair) for pair in pairs]
            result.append(self.shaped(tensor, [*sizes, *shape[len(lead) :]]))
        return result

    def _respelt(self, size: Size, common: Size) -> Size:
        if is_number(self.sizes.simplified(size), 1):
            return 1
        may_stretch = self.sizes.is_inner(size, common)
        return (
            size
            if may_stretch and not self.sizes.proves(self.sizes.equal(size, common))
            else common
        )

    def nested(
        self,
        build: Callable[[], list[Any]],
        counter: tir.Var | None = None,
        carried: Sequence[relax.Var] = (),
    ) -> Nested:
        """Build a branch or the body of a loop, which first checks what it assumed."""
        outer, self._blocks = self._blocks, []
        if counter is None:
            self._builder.begin_scope()
        else:
            self._builder.begin_loop_scope(counter, carried)
        self._builder.begin_block(is_dataflow=True)
        self.depth += 1
        try:
            with self.sizes.branch() as assumed, self.data.scope():
                if counter is not None:
                    self.sizes.add_inner(counter, self.data.question(counter)[1])
                for var in carried:
                    self._note(var, True)
                results = list(map(self.real, build()))
        finally:
            blocks, self._blocks = (*self._blocks, self._builder.end_block()), outer
            self._builder.end_scope()
            self.depth -= 1
        body = relax.Tuple(tuple(results))
        return Nested(relax.SeqExpr((self._checks(assumed), *blocks), body), results)

    def _checks(self, conditions: Iterable[tir.PrimExpr]) -> relax.BindingBlock:
        self._builder.begin_block(is_dataflow=False)
        for condition in conditions:
            self.check(relax.PrimValue(condition), tir.const(True), spelt(condition))
        return self._builder.end_block()

    def emit_control(self, expr: Any, shapes: Sequence[Sequence[Size | None]]) -> list[Any]:
        """Emit an `if` or a loop, which no dataflow block may hold, and give its results."""
        self._blocks.append(self._builder.end_block())
        self._builder.begin_block(is_dataflow=False)
        try:
            var = self._builder.emit(expr)
        finally:
            self._blocks.append(self._builder.end_block())
            self._builder.begin_block(is_dataflow=True)
        self._note(var, True)
        return list(self._fields(var, shapes))

    def finished(self, results: Sequence[Any]) -> IRModule:
        """Give the module. Its `main` first checks what was assumed of the sizes."""
        builder, given = self._builder, list(map(self.real, results))
        result = builder.emit_output(given[0] if len(given) == 1 else relax.Tuple(tuple(given)))
        blocks = (*self._blocks, builder.end_block())
        body = relax.SeqExpr((self._checks(self.sizes.conditions.values()), *blocks), result)
        builder.end_scope()
        function = relax.Function(self._params, body, None, True).with_attr("global_symbol", "main")
        return IRModule(
            {"main": with_exact_outputs(remove_all_unused(builder.normalize(function)))}
        )

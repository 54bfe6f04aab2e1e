"""The Relax function that is being built, and what is known of its values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir import relax, tir
from ...ir.dtype import BOOL, INT64, DataType
from ...ir.error import InvalidTypeError, InvalidValueError
from ...ir.interpreter import run
from ...ir.module import IRModule
from ...ir.operators.shapes import same_size
from ...ir.providers import provided
from ...ir.relax.analysis import remove_all_unused
from ...ir.relax.builtins import item, shape_to_tensor
from ...ir.relax.locality import with_exact_outputs
from ...ir.relax.tensors import kernel_of
from ...ir.traversal import find
from .folding import FOLDED_OPERATORS, MOST_ELEMENTS, Small, folded, small_of
from .needs import NeedsShapes, NeedsValue
from .sizes import Size, Sizes, is_number, plain_size, spelt

__all__ = ["Graph", "TensorSequence", "dtype_of", "shape_of"]

_BROADCASTING = (
    *("add", "subtract", "multiply", "divide", "mod", "floor_mod", "power", "maximum", "minimum"),
    *("where", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor"),
    *("left_shift", "right_shift"),
)
_MOST_INTERPRETED_ELEMENTS = 1024
_NO_TENSOR = "a sequence stands where a tensor is needed"
_OPEN_SIZES = ""
"""The origin of a value that depends on symbolic sizes. No input has this name."""


@dataclass(frozen=True)
class TensorSequence:
    """One of ONNX's sequences. It exists only while importing, so its length is known."""

    tensors: tuple[Any, ...]


def shape_of(value: Any) -> list[Size]:
    """Give a tensor's sizes, as ints where they are constant."""
    if value is None:
        raise InvalidValueError("an input that it needs is left out")
    if isinstance(value, TensorSequence):
        raise InvalidTypeError(_NO_TENSOR)
    return list(map(plain_size, value.struct_info.sizes))


def dtype_of(value: Any) -> DataType:
    shape_of(value)
    return DataType(value.struct_info.dtype)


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
            raise InvalidTypeError(_NO_TENSOR)


def _with_tensors(change: Callable[[Any], Any], argument: Any) -> Any:
    if isinstance(argument, list):
        return [_with_tensors(change, each) for each in argument]
    return change(argument) if isinstance(argument, relax.Var | relax.Constant) else argument


class Graph:
    """A small tensor of symbolic sizes is a variable that is bound only if it is needed as data."""

    def __init__(self, params: Sequence[relax.Var], sizes: Sizes) -> None:
        self.sizes, self._params = sizes, tuple(params)
        self.node_count = 0
        self._builder = relax.BlockBuilder()
        self._blocks: list[relax.BindingBlock] = []
        self._origins: dict[relax.Var, str] = {param: param.name_hint for param in params}
        """For each variable that is not constant, an input that it depends on."""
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
        self._symbolic[var], self._origins[var] = value, _OPEN_SIZES
        return var

    def vector(self, sizes: Sequence[Size]) -> Any:
        return self.small(small_of(list(map(self.sizes.simplified, sizes)), [len(sizes)], INT64))

    def scalar(self, size: Size) -> Any:
        return self.small(small_of([self.sizes.simplified(size)], [], INT64))

    def is_constant(self, value: Any) -> bool:
        return value not in self._origins

    def _is_at_hand(self, value: Any) -> bool:
        if isinstance(value, relax.Constant):
            return value.data.size <= MOST_ELEMENTS
        return value in self._symbolic or value in self._cheap

    def elements(self, value: Any) -> Small:
        """Give the contents of a tensor that must be known now, at least symbolically."""
        if value in self._symbolic:
            return self._symbolic[value]
        array = self.evaluate(value)
        return small_of(array.ravel().tolist(), array.shape, dtype_of(value))

    def evaluate(self, value: Any) -> Any:
        """Give the contents of a tensor that must be known now."""
        if value in self._origins:
            if (origin := self._origins[value]) != _OPEN_SIZES:
                raise NeedsValue(origin)
            raise NeedsShapes("a setting depends on sizes that are open")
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

    def emit(self, expr: Any) -> Any:
        """Bind an expression. Give its variable, or a list of them if it has several results."""
        var = self._builder.emit(expr)
        bound: Any = self._builder.lookup_binding(var)
        if isinstance(bound, relax.Call):
            operands = list(find(relax.Tuple(bound.args), relax.Var))
            literals = [each for each in bound.args if not isinstance(each, relax.Var)]
            is_open = bool([*find(relax.Call(bound.op, tuple(literals), bound.attrs), tir.Var)])
            constants = (c for each in literals for c in find(each, relax.Constant))
            tensors: list[Any] = [*operands, *constants]
        else:
            is_open, tensors = False, list(find(bound, relax.Var))
        origins = [self._origins[each] for each in tensors if each in self._origins]
        if origins or is_open:
            self._origins[var] = origins[0] if origins else _OPEN_SIZES
        elif _is_small(var) and all(map(self._is_at_hand, tensors)):
            self._cheap.add(var)
        return self._fields(var)

    def _fields(self, var: relax.Var) -> Any:
        if not isinstance(held := var.struct_info, relax.TupleStructInfo):
            return var
        return [self.emit(relax.TupleGetItem(var, place)) for place in range(len(held.fields))]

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
        return self.emit(relax.call_operator(f"relax.{name}", *given, **attributes))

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

    def shaped(self, value: Any, shape: Sequence[Size]) -> Any:
        """Respell a tensor's shape as one that it is assumed to equal."""
        if all(map(same_size, shape_of(value), shape)):
            return value
        value, held = self.real(value), relax.TensorStructInfo(shape, dtype_of(value))
        var = self._builder.match_cast(value, held)
        self._origins[var] = self._origins.get(value, _OPEN_SIZES)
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
            sizes = [1 if is_number(self.sizes.simplified(a), 1) else b for a, b in pairs]
            result.append(self.shaped(tensor, [*sizes, *shape[len(lead) :]]))
        return result

    def _branch(self, build: Callable[[], list[Any]]) -> tuple[relax.SeqExpr, list[Any]]:
        outer, self._blocks = self._blocks, []
        self._builder.begin_scope()
        self._builder.begin_block(is_dataflow=True)
        try:
            with self.sizes.branch() as assumed:
                results = list(map(self.real, build()))
        finally:
            blocks, self._blocks = (*self._blocks, self._builder.end_block()), outer
            self._builder.end_scope()
        return relax.SeqExpr((self._checks(assumed), *blocks), relax.Tuple(tuple(results))), results

    def _checks(self, conditions: Iterable[tir.PrimExpr]) -> relax.BindingBlock:
        self._builder.begin_block(is_dataflow=False)
        holds = relax.PrimStructInfo(BOOL, tir.const(True))
        for condition in conditions:
            self._builder.match_cast(relax.PrimValue(condition), holds, spelt(condition))
        return self._builder.end_block()

    def _branches(self, builders: Sequence[Callable[[], list[Any]]]) -> list[Any]:
        """Convert both. One that cannot work with the inputs' fixed shapes gives its error."""
        built: list[Any] = []
        for build in builders:
            try:
                built.append(self._branch(build))
            except InvalidValueError as error:
                is_last_hope = any(isinstance(each, Exception) for each in built)
                if (
                    is_last_hope
                    or isinstance(error, NeedsValue | NeedsShapes)
                    or not self.sizes.are_fixed
                ):
                    raise
                built.append(error)
        return built

    def choice(self, condition: Any, *builders: Callable[[], list[Any]]) -> list[Any]:
        """Give the results of the first branch if a condition holds, and else of the second."""
        if dtype_of(condition) is not BOOL:
            raise InvalidTypeError(f"the condition must be bool, not {dtype_of(condition)}")
        test = self.call("reshape", condition, [])
        if self.is_constant(test):
            return builders[not self.evaluate(test)]()
        built = self._branches(builders)
        for place, error in enumerate(built):
            if isinstance(error, InvalidValueError):
                name = f"the condition of a branch that cannot run ({error.message})"
                avoids = relax.PrimStructInfo(BOOL, tir.const(bool(place)))
                self._builder.match_cast(item(test), avoids, name)
                return builders[1 - place]()
        (chosen, firsts), (other, seconds) = built
        self._blocks.append(self._builder.end_block())
        self._builder.begin_block(is_dataflow=False)
        if list(map(dtype_of, firsts)) != list(map(dtype_of, seconds)):
            raise InvalidTypeError(
                "the branches differ in the number or the dtypes of their results"
            )
        both = self._builder.emit(relax.If(test, chosen, other))
        self._origins[both] = self._origins[test]
        self._blocks.append(self._builder.end_block())
        self._builder.begin_block(is_dataflow=True)
        return [
            self._joined(field, test, shape_of(first), shape_of(second))
            for field, first, second in zip(self._fields(both), firsts, seconds, strict=True)
        ]

    def _joined(self, value: Any, test: Any, first: list[Size], second: list[Size]) -> Any:
        """Give a result of two branches a shape, with new variables where they differ."""
        if len(first) != len(second):
            self.evaluate(test)
        if value.struct_info.sizes is not None:
            return value
        shape = [
            a if same_size(a, b) else self.sizes.inner(lambda: self.evaluate(test))
            for a, b in zip(first, second, strict=True)
        ]
        var = self._builder.match_cast(
            value, relax.TensorStructInfo(shape, value.struct_info.dtype)
        )
        self._origins[var] = self._origins[test]
        return var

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

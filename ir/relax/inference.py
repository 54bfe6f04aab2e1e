"""The types of calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from .. import services, tir
from ..base import fingerprint
from ..dtype import INT64
from ..error import InvalidTypeError, InvalidValueError, TirjitError
from ..expr import BaseFunc, GlobalVar, Op
from ..operators import Measured, Operator, Trait
from ..tir import PrimExpr
from ..traversal import find, walk
from .expr import Call, DataTypeImm, Expr, ExternFunc, Function, StringImm
from .relations import (
    Fit,
    definable_sizes,
    erased,
    fields_of,
    fit,
    is_base_of,
    size_pairs,
    size_values,
    size_variables,
    with_sizes,
)
from .struct_info import (
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from .tensors import Placeholders

__all__ = [
    "BUILTINS",
    "call_operator",
    "infer_call",
    "is_pure_call",
    "is_vague",
    "operator_of",
    "traits_of",
    "type_of_function",
    "with_default_attributes",
]

Functions = Callable[[GlobalVar], BaseFunc | None]
"""Looks a function up in the module, if it is there."""

_NOTHING = TupleStructInfo(())
_MOST_REMEMBERED = 4096
_traced: dict[object, tuple[StructInfo, object]] = {}


def call_operator(name: str, *arguments: Any, **options: Any) -> Call:
    """Build a call of a registered operator from the arguments that its definition takes."""
    operands, attrs = services.operators.get()[name].split_arguments(arguments, options)
    return Call(Op.get(name), tuple(_operand(*pair) for pair in operands), attrs)


def _operand(kind: str, value: Any) -> Any:
    if kind == "shape" and not isinstance(value, Expr):
        return ShapeExpr(tuple(value) if isinstance(value, tuple | list) else (value,))
    if kind.endswith("scalar") and isinstance(value, float):
        return tir.const(value, "float64")  # The operator knows what to round it to.
    return value


def with_default_attributes(call: Call) -> Call:
    """Fill in what a call that was built by hand leaves out, so that equal calls look alike."""
    if not isinstance(call.op, Op) or call.op.name in BUILTINS:
        return call
    return call.replace(attrs=services.operators.get()[call.op.name].complete(call.attrs))


def _declared(call: Call) -> StructInfo:
    types = call.sinfo_args
    return types[0] if len(types) == 1 else TupleStructInfo(types) if types else ObjectStructInfo()


def _outputs(call: Call) -> StructInfo:
    if len(call.args) < 2 or not isinstance(call.args[1].struct_info, TupleStructInfo):
        raise InvalidTypeError("it takes a function and a tuple of arguments")
    if len(call.sinfo_args) != 1:
        raise InvalidTypeError("it needs the type of its output")
    result = call.sinfo_args[0]
    for output in fields_of(result):
        if not isinstance(output, TensorStructInfo) or output.shape is None or not output.dtype:
            raise InvalidTypeError(f"an output needs a shape and a dtype, but one is {output}")
    return result


def _outputs_in_place(call: Call) -> StructInfo:
    result = _outputs(call)
    outputs = fields_of(result)
    arguments, indices = call.args[1].struct_info.fields, call.attrs.get("inplace_indices", ())
    if len(indices) != len(outputs):
        raise InvalidValueError(f"it has {len(outputs)} output(s), but {len(indices)} index(es)")
    if all(index == -1 for index in indices):
        raise InvalidValueError("it overwrites no argument\nUse `call_tir`.")
    for index, output in zip(indices, outputs, strict=True):
        if index == -1:
            continue
        if not 0 <= index < len(arguments):
            raise InvalidValueError(f"it has no argument {index} to overwrite")
        if indices.count(index) > 1:
            raise InvalidValueError(f"two outputs overwrite argument {index}")
        if not is_base_of(output, arguments[index]):
            raise InvalidTypeError(
                f"an output of {output} cannot overwrite argument {index}, "
                f"which is {arguments[index]}"
            )
    return result


def _tensor(call: Call) -> TensorStructInfo:
    held = call.args[0].struct_info if call.args else None
    if not isinstance(held, TensorStructInfo):
        raise InvalidTypeError(f"it takes a tensor, not {held}")
    return held


def _tensor_to_shape(call: Call) -> StructInfo:
    count = tir.op.constant_of((_tensor(call).sizes or [None])[0])
    return ShapeStructInfo(None, -1 if count is None else count)


def _item(call: Call) -> StructInfo:
    held = _tensor(call)
    if not held.dtype:
        raise InvalidTypeError(f"the dtype of {held} is not known")
    if any(tir.op.constant_of(size) not in (None, 1) for size in held.sizes or ()):
        raise InvalidTypeError(f"it takes a tensor of one element, not {held}")
    return PrimStructInfo(held.dtype)


def _shape_to_tensor(call: Call) -> StructInfo:
    held = call.args[0].struct_info if call.args else None
    if not isinstance(held, ShapeStructInfo):
        raise InvalidTypeError(f"it takes a shape, not {held}")
    return TensorStructInfo(None if held.ndim < 0 else [held.ndim], INT64, None, 1)


BUILTINS: dict[str, Callable[[Call], StructInfo]] = {
    "relax.call_tir": _outputs,
    "relax.call_tir_inplace": _outputs_in_place,
    "relax.call_dps_packed": _outputs,
    "relax.call_pure_packed": _declared,
    "relax.item": _item,
    "relax.shape_of": lambda call: ShapeStructInfo(_tensor(call).sizes, _tensor(call).ndim),
    "relax.tensor_to_shape": _tensor_to_shape,
    "relax.shape_to_tensor": _shape_to_tensor,
    "relax.null_value": lambda call: ObjectStructInfo(),
    "relax.print": lambda call: _NOTHING,
    "relax.assert_op": lambda call: _NOTHING,
}
"""The operators that the executor itself runs, since they have no `te` computation."""

_IMPURE = ("relax.print", "relax.assert_op")


def type_of_function(function: BaseFunc) -> FuncStructInfo:
    if isinstance(function, Function):
        return function.struct_info
    return FuncStructInfo.opaque_func(ret=_NOTHING)


def _callee_type(callee: Expr, functions: Functions) -> StructInfo | None:
    if isinstance(callee, GlobalVar):
        function = functions(callee)
        return None if function is None else type_of_function(function)
    return cast("StructInfo | None", callee.struct_info)


def operator_of(callee: Expr) -> Operator | None:
    """Give the definition of an operator. Functions and the executor's built-ins have none."""
    if not isinstance(callee, Op) or callee.name in BUILTINS:
        return None
    return services.operators.get().get(callee.name)


def traits_of(callee: Expr) -> Trait:
    return operator.traits if (operator := operator_of(callee)) else Trait.NONE


def is_pure_call(call: Call, functions: Functions) -> bool:
    """Tell whether a call has no effect. One of a function that is not known might have."""
    if isinstance(call.op, Op):
        return call.op.name not in _IMPURE
    held = _callee_type(call.op, functions)
    return isinstance(held, FuncStructInfo) and held.purity


def infer_call(call: Call, functions: Functions) -> StructInfo:
    """Give the type of a call whose arguments have types."""
    if isinstance(call.op, ExternFunc):
        return _declared(call)
    name = call.op.name if isinstance(call.op, Op) else getattr(call.op, "name_hint", "function")
    try:
        if not isinstance(call.op, Op):
            return _function_result(call, _callee_type(call.op, functions))
        return BUILTINS[name](call) if name in BUILTINS else _operator_result(name, call)
    except TirjitError as error:
        raise type(error)(f"in a call of `{name}`: {error.message}", call.span) from error


def _function_result(call: Call, callee: StructInfo | None) -> StructInfo:
    if callee is None:
        raise InvalidValueError(
            "the module has no such function\n"
            "Add it first, or pass the module to the builder or to the mutator's `__init__`."
        )
    if not isinstance(callee, FuncStructInfo):
        raise InvalidTypeError(f"it is {callee}, not a function")
    if callee.params is None:
        return _declared(call) if call.sinfo_args else callee.ret
    if len(callee.params) != len(call.args):
        raise InvalidTypeError(f"it takes {len(callee.params)} argument(s), not {len(call.args)}")
    own = set(definable_sizes(*callee.params))
    types = zip(callee.params, (each.struct_info for each in call.args), strict=True)
    values = size_values(pair for both in types for pair in size_pairs(*both))
    known = {size for size in size_variables(callee) if size in values or size not in own}
    for place, (wanted, argument) in enumerate(zip(callee.params, call.args, strict=True)):
        expected = with_sizes(erased(wanted, known), values)
        if fit(expected, argument.struct_info) is Fit.NEVER:
            raise InvalidTypeError(
                f"argument {place} must be {expected}, not {argument.struct_info}"
            )
    return with_sizes(erased(callee.ret, known), values)


class _Guesses(Placeholders):
    """Substitutes a new variable for each unknown size or scalar."""

    def __init__(self) -> None:
        super().__init__()
        self.invented: set[tir.Var] = set()

    def _invent(self, dtype: Any) -> tir.Var:
        self.invented.add(variable := tir.Var("unknown", dtype))
        return variable

    def sizes_of(self, held: TensorStructInfo | ShapeStructInfo) -> tuple[PrimExpr, ...] | None:
        known = super().sizes_of(held)
        if known is not None or held.ndim < 0:
            return known
        return tuple(self._invent(INT64) for _ in range(held.ndim))

    def type_of(self, result: Any) -> StructInfo:
        while isinstance(result, Measured):
            sizes = tuple(self._invent(INT64) for _ in range(result.count))
            result = result.then(sizes, *result.kept)
        return super().type_of(result)

    def scalar_of(self, held: PrimStructInfo) -> PrimExpr | None:
        return self._invent(held.dtype) if held.value is None else held.value


def is_vague(held: StructInfo) -> bool:
    """Tell whether a type leaves a rank or a dtype open."""
    if isinstance(held, TupleStructInfo):
        return any(map(is_vague, held.fields))
    return getattr(held, "ndim", 0) < 0 or getattr(held, "dtype", None) == ""


def _operator_result(name: str, call: Call) -> StructInfo:
    """Trace the operator's one definition on placeholders."""
    operator = services.operators.get()[name]
    types = TupleStructInfo(tuple(argument.struct_info for argument in call.args))
    if is_vague(types):
        dtypes = {each.dtype for each in find(types, TensorStructInfo)}
        return TensorStructInfo(None, operator.fallback_dtype(dtypes, call.attrs))
    # Models repeat their layers, and tracing costs more than looking up.
    literals = [
        each
        for argument in call.args
        for each in walk(argument)
        if isinstance(each, StringImm | DataTypeImm)
    ]
    variables = (*size_variables(types), *find(call.replace(args=()), tir.Var))
    key = (
        operator,
        fingerprint((types, call.attrs, literals), map_free_vars=True),
        tuple(map(id, variables)),
    )
    if (remembered := _traced.get(key)) is None:
        guesses = _Guesses()
        result = guesses.type_of(operator.apply(guesses.convert(call.args), call.attrs))
        in_scope = set(size_variables(result)) - guesses.invented
        if len(_traced) >= _MOST_REMEMBERED:
            _traced.clear()
        # Keeps the variables alive, so their ids are not reused.
        remembered = _traced[key] = erased(result, in_scope), variables
    return remembered[0]

"""Operators become calls of kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ...ir import relax, services, tir
from ...ir.base import fingerprint
from ...ir.dtype import INT64
from ...ir.expr import Op
from ...ir.module import IRModule
from ...ir.operators import Measured, Trait
from ...ir.relax import BlockBuilder, Call, Expr, StructInfo
from ...ir.relax.builtins import tensor_to_shape
from ...ir.relax.inference import BUILTINS, is_vague
from ...ir.relax.tensors import Placeholders
from ...ir.relax.transform import mutated
from ...ir.relax.writes import Writes
from ...ir.transform import Pass, PassInfo
from ...ir.traversal import walk
from .op_patterns import OP_PATTERN, OpPatternKind

__all__ = ["LegalizeOps", "with_known_sizes"]

Legalizers = Mapping[str, Callable[[BlockBuilder, Call], Expr]]


def LegalizeOps(
    customize_legalize_map: Legalizers | None = None, enable_warning: bool = False
) -> Pass:
    """Replace each operator by a `call_tir` of a kernel that its `te` definition gives.

    The map holds, by an operator's name, a `function(builder, call)` to use instead. A call stays
    as it is if the rank or the dtype of an argument is unknown. `dynamic_reshape` becomes a kernel
    for its sizes and a `reshape`, which runs as a view, unless the module writes in place.
    """
    custom = dict(customize_legalize_map or {})
    return Pass(
        lambda module, context: mutated(module, _Legalizer(module, custom)),
        PassInfo(0, "LegalizeOps"),
    )


class _Legalizer(relax.PyExprMutator):
    def __init__(self, module: IRModule, custom: Legalizers) -> None:
        super().__init__(module)
        self._custom, self._writes = custom, Writes(module)
        self._made: dict[tuple[Any, ...], tuple[Call, list[tir.Var]]] = {}

    def visit_call_(self, op: Call) -> Any:
        call = self.visit_expr_post_order(op)
        if not isinstance(call.op, Op):
            return call
        if call.op.name in self._custom:
            return self._custom[call.op.name](self.builder_, call)
        if call.op.name in BUILTINS or any(is_vague(each.struct_info) for each in call.args):
            return call
        sized = {each: with_known_sizes(self.builder_, each) for each in dict.fromkeys(call.args)}
        arguments = [sized[each] for each in call.args]
        if call.op.name == "relax.dynamic_reshape" and not self._writes.writable:
            return self._view(call, arguments)
        return self._kernel_call(call.op.name, call, arguments)

    def _view(self, call: Call, arguments: list[Expr]) -> Call:
        """Leave the reshaping to the executor. No later pass could prove that the sizes fit."""
        apply = services.operators.get()["relax.dynamic_reshape"].apply

        def reshape_sizes(*operands: Any) -> Any:
            return apply(operands, call.attrs).sizes

        vector = self.builder_.emit_te(reshape_sizes, *arguments)
        shape = with_known_sizes(self.builder_, self.builder_.emit(tensor_to_shape(vector)))
        sizes = relax.ShapeExpr(shape.struct_info.values)
        return Call(Op.get("relax.reshape"), (arguments[0], sizes), span=call.span)

    def _kernel_call(self, name: str, call: Call, arguments: list[Expr]) -> Call:
        # Models repeat their layers, and making a kernel costs far more than looking it up.
        skeleton = Call(call.op, tuple(map(_literals, arguments)), call.attrs)
        types = relax.Tuple(tuple(arguments)).struct_info
        assert types is not None
        sizes = [
            each for part in (skeleton, types) for each in walk(part) if isinstance(each, tir.Var)
        ]
        key = (fingerprint((skeleton, types), map_free_vars=True), *map(id, sizes))
        if key not in self._made:
            operator, results = services.operators.get()[name], []

            def compute(*operands: Any) -> Any:
                results.append(operator.apply(operands, call.attrs))
                return results[0]

            hint = operator.kernel_name or name.rpartition(".")[2]
            is_unfused = Trait.UNFUSED in operator.traits
            attrs = {OP_PATTERN: int(OpPatternKind.kOpaque)} if is_unfused else {}
            made = self.builder_.call_te(
                compute, *arguments, primfunc_name_hint=hint, primfunc_attrs=attrs
            )
            if isinstance(results[0], Measured):  # Each call has sizes of its own.
                return made.replace(span=call.span)
            self._made[key] = made, sizes  # Kept alive, since their ids are in the key.
        made, inputs = self._made[key][0], Placeholders()
        inputs.convert(tuple(arguments))
        scalars = made.args[1].fields[len(inputs.values) :]  # type: ignore[attr-defined]
        operands = (made.args[0], relax.Tuple((*inputs.values, *scalars)), *made.args[2:])
        return made.replace(args=operands, span=call.span)


def with_known_sizes(builder: BlockBuilder, argument: Expr) -> Expr:
    """Give a value whose type names each of its sizes, as a kernel needs."""
    if isinstance(argument, relax.Tuple):
        return argument.map_children(lambda field: with_known_sizes(builder, field))
    held = _with_fresh_sizes(argument.struct_info)
    return argument if held is argument.struct_info else builder.match_cast(argument, held)


def _literals(argument: Expr) -> Expr:
    """Keep an argument's strings and dtypes, which a kernel depends on but types do not show."""
    if isinstance(argument, relax.Tuple):
        return argument.map_children(_literals)
    is_literal = isinstance(argument, relax.StringImm | relax.DataTypeImm)
    return argument if is_literal else relax.Tuple(())


def _with_fresh_sizes(held: StructInfo) -> StructInfo:
    match held:
        case relax.TupleStructInfo():
            return held.map_children(_with_fresh_sizes)
        case relax.TensorStructInfo(sizes=None):
            return held.replace(shape=[tir.Var("size", INT64) for _ in range(held.ndim)])
        case relax.ShapeStructInfo(values=None):
            return held.replace(values=[tir.Var("size", INT64) for _ in range(held.ndim)])
        case relax.PrimStructInfo(value=None):
            return held.replace(value=tir.Var("scalar", held.dtype))
    return held

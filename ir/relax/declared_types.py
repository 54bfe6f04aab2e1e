"""Run-time checks for the declared types that cannot be proven.

Passes rely on types: they fold `shape_of`, and drop a binding that only its type was needed of. A
false annotation would then change the result, but a `match_cast` stays until it is proven.
"""

from __future__ import annotations

from functools import partial

from ..expr import GlobalVar
from ..module import IRModule
from .expr import Binding, Call, Expr, Function, MatchCast, Var
from .inference import infer_call
from .normalizer import Normalizer
from .relations import erased, is_base_of
from .struct_info import FuncStructInfo, StructInfo

__all__ = ["with_declared_types_checked"]


def with_declared_types_checked(module: IRModule) -> IRModule:
    """Add a `match_cast` for each unproven type of a binding or a result, in a verified module."""
    result = module.clone()
    for name, function in module.functions_of(Function).items():
        result[name] = _CastInserter(module).normalize(function)
    return result


class _CastInserter(Normalizer):
    def _match(self, binding: MatchCast) -> MatchCast:
        return binding  # One that is bound to fail may be in a branch that never runs.

    def _call(self, call: Call) -> Expr:
        """Take a call's type from the function itself, which may have been replaced since."""
        callee: Expr | None = call.op
        while isinstance(callee, Var):
            callee = self.lookup_binding(callee)
        function = self.lookup_function(callee) if isinstance(callee, GlobalVar) else callee
        if not isinstance(function, Function):
            return call
        actual = infer_call(call.replace(op=callee), self.lookup_function)
        return call if is_base_of(self.type_of(call), actual) else call.with_type(actual)

    def _binding(self, binding: Binding) -> Binding:
        binding = super()._binding(binding)
        var, declared = binding.var, self.type_of(binding.var)
        given = binding.struct_info if isinstance(binding, MatchCast) else None
        given = given or self.type_of(binding.value)
        if isinstance(declared, FuncStructInfo) or is_base_of(declared, given):
            return binding
        unchecked = type(var)(var.name, given, var.span)
        self.emit_normalized(binding.replace(var=unchecked))
        return MatchCast(var, unchecked, declared, origins=binding.origins, span=binding.span)

    def _function(self, function: Function) -> Expr:
        self.begin_scope(function.params)
        declared = erased(function.struct_info.ret, self._in_scope)
        body = self._sequence(function.body, partial(self._result, declared))
        self.end_scope()
        return function.updated(body=body)

    def _result(self, declared: StructInfo, value: Expr) -> Expr:
        if isinstance(declared, FuncStructInfo) or is_base_of(declared, self.type_of(value)):
            return value
        return self.match_cast(value, declared, "result")

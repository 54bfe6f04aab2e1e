"""Computing each value once."""

from __future__ import annotations

import hashlib
from collections import ChainMap
from collections.abc import Hashable
from typing import Any

import numpy as np

from ...ir import relax
from ...ir.base import fingerprint
from ...ir.expr import GlobalVar, Op
from ...ir.module import IRModule
from ...ir.relax import Binding, Constant, DataflowVar, Expr, MatchCast, Var, VarBinding
from ...ir.relax.analysis import contains_impure_call, mentioned
from ...ir.relax.writes import OrderedMutator, Writes
from ...ir.transform import Pass, PassContext, PassInfo
from .cleanup import simplified

__all__ = ["EliminateCommonSubexpr"]

_SAMPLED_ELEMENTS = 64


def EliminateCommonSubexpr(call_only: bool = False) -> Pass:
    """Make a binding an alias of an earlier one in scope that has an equal value.

    Calls with effects are never merged, and neither is what may be written to, nor two reads of it
    with a write between them.
    """

    def transform(module: IRModule, context: PassContext) -> IRModule:
        writes = Writes(module)
        return simplified(module, lambda f: _Merger(module, writes, call_only).visit_expr(f))

    return Pass(transform, PassInfo(1, "EliminateCommonSubexpr"))


class _Contents:
    """A constant as a key. All of its data is hashed at most once, and only if samples match."""

    def __init__(self, constant: Constant) -> None:
        self._data = np.asarray(constant.data)
        elements = self._data.reshape(-1)
        sample = elements[:: max(1, elements.size // _SAMPLED_ELEMENTS)].tobytes()
        self._sample = (self._data.dtype, self._data.shape, sample)
        self._digest: bytes | None = None

    def _whole(self) -> bytes:
        if self._digest is None:
            self._digest = hashlib.sha256(self._data.reshape(-1).view(np.uint8).data).digest()
        return self._digest

    def __hash__(self) -> int:
        return hash(self._sample)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Contents) or self._sample != other._sample:
            return False
        return self._whole() == other._whole()


class _Merger(OrderedMutator):
    def __init__(self, module: IRModule, writes: Writes, call_only: bool) -> None:
        super().__init__(module, writes)
        self._module, self._call_only = module, call_only
        self._known: ChainMap[Hashable, Var] = ChainMap()
        self._contents: dict[Constant, _Contents] = {}
        self._outputs: list[tuple[Hashable, Var]] = []
        """The outputs of the open dataflow block that repeat one of its local variables."""

    def visit_with_new_scope(self, expr: Expr, params: Any = None) -> Any:
        outer, outputs = self._known, self._outputs
        # A branch sees what came before it. A function would have to capture it.
        self._known, self._outputs = outer.new_child() if params is None else ChainMap(), []
        result = super().visit_with_new_scope(expr, params)
        self._known, self._outputs = outer, outputs
        return result

    def visit_dataflow_block_(self, block: relax.DataflowBlock) -> Any:
        outer = self._known
        self._known = inner = outer.new_child()
        result = super().visit_dataflow_block_(block)
        outer.update({key: v for key, v in inner.maps[0].items() if type(v) is not DataflowVar})
        for key, output in self._outputs:
            self.set_var_remap(output, outer.setdefault(key, output))
        self._known, self._outputs = outer, []
        return result

    def visit_in_order(self, binding: Binding) -> None:
        key = self._key(binding) if self._may_merge(binding) else None
        first = self._known.get(key)
        if first is None:
            super().visit_in_order(binding)
            if key is not None:
                self._known[key] = self.visit_expr(binding.var)
            return
        alias = self.with_struct_info(binding.var, self.builder_.type_of(first))
        self.builder_.emit_normalized(VarBinding(alias, first, span=binding.span))
        self.set_var_remap(binding.var, first)
        if isinstance(first, DataflowVar) and not isinstance(alias, DataflowVar):
            self._outputs.append((key, alias))

    def _may_merge(self, binding: Binding) -> bool:
        value = binding.value
        if isinstance(value, relax.Call):
            if contains_impure_call(value, mod=self._module) or self.writes.may_write(value):
                return False
        elif (
            self._call_only
            or isinstance(value, relax.If | relax.Loop | relax.Function)
            or isinstance(binding, VarBinding)
            and isinstance(value, Var)
        ):
            return False
        return binding.var.vid not in self.writes.writable

    def _key(self, binding: Binding) -> Hashable:
        cast = self._fingerprint(binding.struct_info) if isinstance(binding, MatchCast) else None
        epoch = self.epoch if self.writes.may_change(binding.value) else None
        return self._value_key(binding.value), cast, epoch

    def _value_key(self, value: Expr) -> Hashable:
        match value:
            case Var():
                return self.visit_expr(value)  # type: ignore[no-any-return]
            case Op() | GlobalVar():
                return value
            case Constant():
                if value not in self._contents:
                    self._contents[value] = _Contents(value)
                return self._contents[value]
            case relax.Tuple():
                return "tuple", *map(self._value_key, value.fields)
            case relax.TupleGetItem():
                return "field", self._value_key(value.tuple_value), value.index
            case relax.Call():
                has_more = value.attrs or value.sinfo_args
                rest = (
                    self._fingerprint(relax.Call(Op.get(""), (), value.attrs, value.sinfo_args))
                    if has_more
                    else None
                )
                return "call", rest, *map(self._value_key, (value.op, *value.args))
        return self._fingerprint(value)

    def _fingerprint(self, node: Any) -> Hashable:
        # A fingerprint does not tell one free variable from another.
        return fingerprint(node), *map(id, mentioned(node))

"""Pairing the parameters of a kernel with what a `call_tir` gives them."""

from __future__ import annotations

from typing import Any

from ...ir import relax, tir
from ...ir.arith import Analyzer
from ...ir.expr import GlobalVar
from ...ir.module import IRModule
from ...ir.relax.relations import fields_of, size_values

__all__ = ["called_kernel", "is_scalar_constant", "is_sure_to_fit", "size_arguments"]


def called_kernel(value: relax.Expr, module: IRModule) -> tir.PrimFunc | None:
    """Give the kernel of a `call_tir` whose arguments are a literal tuple."""
    if not relax.is_call(value, "relax.call_tir") or not isinstance(value.args[1], relax.Tuple):
        return None
    kernel = module.get(name) if isinstance(name := value.args[0], GlobalVar) else None
    return kernel if isinstance(kernel, tir.PrimFunc) else None


def is_scalar_constant(value: object) -> bool:
    """Tell whether an argument can become a literal in a merged kernel."""
    return isinstance(value, relax.Constant) and value.data.size == 1


def is_sure_to_fit(binding: relax.Binding) -> bool:
    """Tell whether a binding's type neither checks nor defines a size when the program runs."""
    wanted, given = binding.var.struct_info, binding.value.struct_info
    return wanted is not None and given is not None and relax.is_base_of(wanted, given)


def size_arguments(kernel: tir.PrimFunc, call: Any) -> dict[tir.Var, tir.PrimExpr] | None:
    """Give the value of each size and scalar of a kernel, in the caller's terms.

    Give None unless the arguments are proven to fit, since a merged kernel checks them no more.
    """
    scalars = call.args[2].struct_info.values if len(call.args) > 2 else ()
    if scalars is None:
        return None
    given = [*call.args[1].struct_info.fields, *fields_of(call.sinfo_args[0])]
    given += (relax.PrimStructInfo(value=each) for each in scalars)
    if len(given) != len(kernel.params):
        return None
    pairs: list[tuple[tir.PrimExpr, tir.PrimExpr]] = []
    for param, held in zip(kernel.params, given, strict=True):
        if (buffer := kernel.buffer_map.get(param)) is not None and _holds(buffer, held):
            pairs += zip(buffer.shape, held.sizes, strict=True)
        elif buffer is None and _takes(param, held):
            pairs.append((param, held.value))
        else:
            return None
    values = size_values(pairs)
    is_proven = all(_is_same(tir.substitute(size, values), value) for size, value in pairs)
    return values if is_proven else None


def _holds(buffer: tir.Buffer, held: relax.StructInfo) -> bool:
    if not isinstance(held, relax.TensorStructInfo) or not isinstance(held.shape, relax.ShapeExpr):
        return False
    is_dense = not buffer.strides and tir.op.is_constant(buffer.elem_offset, 0)
    return is_dense and (held.dtype, held.ndim) == (buffer.dtype, buffer.ndim)


def _takes(param: tir.Var, held: relax.StructInfo) -> bool:
    if not isinstance(held, relax.PrimStructInfo) or held.value is None:
        return False
    return held.dtype == param.dtype


def _is_same(one: tir.PrimExpr, other: tir.PrimExpr) -> bool:
    if isinstance(one, tir.IntImm) and isinstance(other, tir.IntImm):
        return one.value == other.value
    return one is other or Analyzer().can_prove_equal(one, other)

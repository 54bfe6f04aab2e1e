"""Check that a program is well formed: everything is defined once, and all types agree."""

from ..error import InvalidTypeError, VerificationError
from ..expr import BaseFunc
from ..module import IRModule
from ..relax import Call, Function, is_call
from ..tir import PrimFunc
from ..traversal import deep_recursion, find
from .graphs import GraphVerifier
from .overwrites import OverwriteVerifier
from .statements import KernelVerifier

__all__ = ["verify", "well_formed"]


@deep_recursion()
def verify(program: IRModule | BaseFunc) -> None:
    """Raise a `VerificationError` that names the first node at fault, if there is one."""
    if isinstance(program, BaseFunc):
        program = IRModule.from_expr(program)
    if not isinstance(program, IRModule):
        raise InvalidTypeError(f"expected a function or an IRModule, not {type(program).__name__}")
    for name, function in program.functions_items():
        if isinstance(function, PrimFunc):
            KernelVerifier(program, name.name_hint).function(function)
        elif isinstance(function, Function):
            GraphVerifier(program, name.name_hint).function(function)
            if any(is_call(call, "relax.call_tir_inplace") for call in find(function, Call)):
                OverwriteVerifier(name.name_hint).function(function)


def well_formed(obj: IRModule | BaseFunc, check_struct_info: bool = True) -> bool:
    """Tell whether `verify` accepts a program. Types are always checked."""
    try:
        verify(obj)
    except VerificationError:
        return False
    return True

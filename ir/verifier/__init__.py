"""Check that a program is well formed: everything is defined once, and all types agree."""

from ..error import InvalidTypeError
from ..module import IRModule
from ..tir import PrimFunc
from ..traversal import deep_recursion
from .statements import KernelVerifier

__all__ = ["verify"]


@deep_recursion()
def verify(program: IRModule | PrimFunc) -> None:
    """Raise a `VerificationError` that names the first node at fault, if there is one."""
    if isinstance(program, PrimFunc):
        program = IRModule.from_expr(program)
    if not isinstance(program, IRModule):
        raise InvalidTypeError(f"expected a PrimFunc or an IRModule, not {type(program).__name__}")
    for name, function in program.functions_items():
        if isinstance(function, PrimFunc):
            KernelVerifier(program, name.name_hint).function(function)

"""Checking the parallel and vectorized loops that a script declares, and no schedule has proven."""

import warnings

from ...ir import tir
from ...ir.error import VerificationError
from ...ir.tir import ForKind, PrimFunc, Stmt
from ...ir.tir.nests import (
    statements_in,
)
from ...ir.transform import PassContext
from ...ir.traversal import find, rewrite
from ...schedule.analysis import unsafe_loops
from .rewriter import kernel_pass

__all__ = ["ALREADY_GUARDED", "CheckLoopKinds"]

ALREADY_GUARDED = "tir.already_guarded"
"""While a safety pass runs again after a plugin's, this setting holds the module from before."""


def _proven() -> set[tuple[tir.Var, ForKind]]:
    """List the loops that passed before. Lowering drops facts that a second proof would need."""
    module = PassContext.current().config.get(ALREADY_GUARDED)
    functions = module.functions.values() if module else ()
    return {(loop.loop_var, loop.kind) for each in functions for loop in find(each, tir.For)}


@kernel_pass
def CheckLoopKinds(function: PrimFunc) -> PrimFunc:
    """Make serial, with a warning, each parallel or vectorized loop that is not proven safe."""
    for loop in statements_in(function.body):
        if isinstance(loop, tir.For) and loop.kind is ForKind.THREAD_BINDING:
            raise VerificationError(
                f"loop `{loop.loop_var.name}` is bound to a GPU thread, "
                "and tirjit runs on the CPU\nMake it parallel or serial.",
                loop.span,
            )
    unsafe = set()
    for loop, reason in unsafe_loops(function, _proven()).items():
        kind, name = loop.kind.name.lower(), loop.loop_var.name
        message = f"the {kind} loop `{name}` will run serially: {reason}"
        warnings.warn(loop.span.render(message) if loop.span else message, stacklevel=1)
        unsafe.add(loop.loop_var)

    def demote(node: Stmt) -> Stmt | None:
        is_unsafe = isinstance(node, tir.For) and node.loop_var in unsafe
        return node.replace(kind=ForKind.SERIAL) if is_unsafe else None

    return rewrite(function, demote) if unsafe else function

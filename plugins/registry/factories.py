"""Turning each kind of `PassSpec.factory` into a pass."""

import inspect
from collections.abc import Callable
from typing import Any

from ...ir.error import InvalidTypeError
from ...ir.module import IRModule
from ...ir.relax import PyExprMutator
from ...ir.relax.transform import mutated
from ...ir.tir import PrimFunc
from ...ir.tir.functor import PyStmtExprMutator
from ...ir.tir.transform import prim_func_pass
from ...ir.transform import Pass, PassContext, PassInfo

__all__ = ["MutatorPass", "pass_of"]

Mutator = PyExprMutator | PyStmtExprMutator

_MODULE_NAMES = ("mod", "module", "ir_module", "irmodule")


class MutatorPass(Pass):
    """Applies a Relax mutator to each Relax function, or a new TIR mutator to each PrimFunc."""

    def __init__(self, kind: type[Any], make: Callable[[IRModule], Any], name: str) -> None:
        self.is_relax = issubclass(kind, PyExprMutator)

        def on_graphs(module: IRModule, context: PassContext) -> IRModule:
            return mutated(module, make(module))

        def on_kernel(function: PrimFunc, module: IRModule, context: PassContext) -> PrimFunc:
            return function.with_body(make(module).visit_stmt(function.body))

        transform = on_graphs if self.is_relax else prim_func_pass(on_kernel, name=name)._transform
        super().__init__(transform, PassInfo(0, name))


def pass_of(factory: Any, name: str) -> Pass:
    if isinstance(factory, Pass):
        return factory
    if isinstance(factory, type) and issubclass(factory, Mutator):
        return MutatorPass(factory, _constructor(factory), name)
    made = factory()
    if isinstance(made, Mutator):
        return MutatorPass(type(made), lambda module: factory(), name)
    if isinstance(made, type) and issubclass(made, Mutator):
        return pass_of(made, name)
    if not isinstance(made, Pass):
        raise InvalidTypeError(f"its factory gave a {type(made).__name__}, not a pass")
    return made


def _constructor(mutator: type[Any]) -> Callable[[IRModule], Any]:
    """Adapt a mutator's constructor, which may take the module in any position or not at all."""
    parameters = inspect.signature(mutator).parameters.values()
    plain = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    required = [each for each in plain if each.default is each.empty]
    named = [p for p in plain if p.name in _MODULE_NAMES or "IRModule" in str(p.annotation)]
    unannotated = [each for each in required if each.annotation is each.empty]
    place = next(iter(named or unannotated), None)
    if missing := [each.name for each in required if each is not place]:
        raise InvalidTypeError(
            f"the constructor of `{mutator.__name__}` needs `{missing[0]}`\n"
            f"Give it a default, or register `lambda: {mutator.__name__}(...)`."
        )
    if place is None:
        forwards = not plain and any(each.kind is each.VAR_POSITIONAL for each in parameters)
        return mutator if forwards else lambda module: mutator()
    if place.kind is place.POSITIONAL_ONLY:
        return mutator
    return lambda module: mutator(**{place.name: module})

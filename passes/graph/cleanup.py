"""Normal form, and dropping what is not used."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ...ir import relax
from ...ir.error import InvalidTypeError, InvalidValueError
from ...ir.expr import GlobalVar
from ...ir.module import IRModule
from ...ir.relax.analysis import all_global_vars, remove_all_unused
from ...ir.transform import Pass, PassContext, PassInfo, pass_factory
from ...ir.traversal import deep_recursion
from .sharing import with_only_needed

__all__ = ["DeadCodeElimination", "Normalize", "simplified"]

Simplify = Callable[[relax.Function], relax.Function]


@pass_factory(1)
@deep_recursion()
def Normalize(module: IRModule) -> IRModule:
    """Give each nested call a variable, and each expression its type."""
    builder = relax.BlockBuilder(module)
    waiting = module.functions_of(relax.Function)

    def normalize(name: GlobalVar) -> None:
        if (function := waiting.pop(name, None)) is not None:
            for callee in all_global_vars(function):  # A call's type follows from its callee's.
                normalize(callee)
            builder.update_func(name, builder.normalize(function))

    for name in list(waiting):
        normalize(name)
    return builder.get()


def DeadCodeElimination(entry_functions: Iterable[str] | None = None) -> Pass:
    """Drop the bindings that nothing needs, and the functions that no entry reaches.

    The entries are the functions named, by default `main`, and those with a `global_symbol`. If
    none is named and no Relax function is public, every function stays.
    """
    named = [entry_functions] if isinstance(entry_functions, str) else list(entry_functions or ())

    def transform(module: IRModule, context: PassContext) -> IRModule:
        public = [name for name, f in module.functions.items() if f.get_attr("global_symbol")]
        for name, function in module.functions_of(relax.Function).items():
            module[name] = remove_all_unused(function, module)
        if not named and not any(isinstance(module[name], relax.Function) for name in public):
            return module
        entries = map(module.get_global_var, named or (["main"] if "main" in module else []))
        return with_only_needed(module, [*entries, *public])

    return Pass(transform, PassInfo(1, "DeadCodeElimination"))


def simplified(module: IRModule, simplify: Simplify) -> IRModule:
    """Rewrite each Relax function in a way that may tell more of its types.

    That can show that an operator is bound to fail. The function then stays as it is, since the
    operator may never run.
    """
    result = module.clone()
    for name, function in module.functions_of(relax.Function).items():
        if not function.get_attr("SkipOptimization"):
            try:
                result[name] = simplify(function)
            except (InvalidTypeError, InvalidValueError):
                continue
    return result

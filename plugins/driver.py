"""From a program to something callable. The passes and the back end both come from plugins."""

from collections.abc import Mapping
from typing import Any

from ..backends.target import Target
from ..ir.error import InvalidTypeError
from ..ir.module import IRModule
from ..ir.tir import PrimFunc
from ..ir.transform import PassContext
from ..ir.verifier import verify
from .manager import plugin_manager
from .pipeline import run_pipeline
from .specs import BackendSpec, Phase

__all__ = ["build", "compile", "lower"]

Program = PrimFunc | IRModule


def build(
    mod: Program,
    args: Any = None,
    target: Any = None,
    target_host: Any = None,
    *,
    name: str | None = None,
    checked: bool = False,
) -> Any:
    """Compile PrimFuncs with their loops as written: `build(func, "llvm")`.

    The target may come second, or third as in TVM 0.19, where `args` and `target_host` mean
    nothing for a PrimFunc either. `name` renames a bare function. With `checked`, every access
    is checked as it runs, even those that are proven to be in bounds.
    """
    if isinstance(args, str | Mapping | Target):
        if target is not None:
            raise InvalidTypeError(f"two targets are given: {args!r} and {target!r}")
        target = args
    return _built(_verified(mod, name), Target.of(target), Phase.TIR, checked)


def compile(mod: Program, target: Any = None, *, checked: bool = False) -> Any:
    """Like `build`, but through every phase of the pipeline, those that schedule included."""
    return _built(_verified(mod), Target.of(target), Phase.GRAPH, checked)


def lower(
    mod: Program,
    args: Any = None,
    name: str | None = None,
    *,
    simple_mode: bool = False,
    target: Any = None,
    checked: bool = False,
) -> IRModule:
    """Give the module that `build` hands to a back end. `args` and `simple_mode` are ignored."""
    return _lowered(_verified(mod, name), Target.of(target), Phase.TIR, checked)


def _verified(program: Program, name: str | None = None) -> IRModule:
    if isinstance(program, PrimFunc):
        program = IRModule.from_expr(program.with_attr("global_symbol", name) if name else program)
    if not isinstance(program, IRModule):
        advice = "Pass its `.mod`." if hasattr(program, "mod") else "Write it with `@T.prim_func`."
        raise InvalidTypeError(
            f"expected a PrimFunc or an IRModule, not {type(program).__name__}\n{advice}"
        )
    verify(program)
    return program.clone()


def _lowered(module: IRModule, target: Target, first: Phase, checked: bool) -> IRModule:
    config = {"tir.instrument_bound_checkers": True} if checked else {}
    with target, PassContext.current().configured(config):
        return run_pipeline(module, first)


def _built(module: IRModule, target: Target, first: Phase, checked: bool) -> Any:
    backends = plugin_manager().contributions(BackendSpec)
    if target.kind.name not in backends:
        raise target.unsupported(backends)
    backend = backends[target.kind.name].spec
    if backend.lowered:
        module = _lowered(module, target, first, checked)
    return backend.build(module, target)

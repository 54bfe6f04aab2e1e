"""From a program to something callable. The passes and the back end both come from plugins."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ...backends import Target
from ...ir.base import fingerprint
from ...ir.error import InvalidTypeError, MissingNameError
from ...ir.expr import BaseFunc
from ...ir.module import IRModule
from ...ir.relax import Call, Function
from ...ir.relax.declared_types import with_declared_types_checked
from ...ir.tir import PrimFunc
from ...ir.tir.limits import check_limits
from ...ir.tir.sharing import with_shared_values_named
from ...ir.tir.uniqueness import with_unique_definitions
from ...ir.transform import Pass, PassContext
from ...ir.traversal import find
from ...ir.verifier import verify
from ..registry.manager import plugin_manager
from ..registry.models import Examples
from ..registry.specs import BackendSpec, Phase
from .build_cache import cached
from .frontends import load, specialized
from .pipeline import run_pipeline
from .workers import compiling, start_ahead

__all__ = ["backend_for", "build", "build_graph", "compile", "evaluate", "lower", "verified"]

Program = BaseFunc | IRModule

_MOST_EVALUATED = 1024
_evaluated: dict[str, Any] = {}


@compiling()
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
    return _built(_only_kernels(verified(mod, name)), Target.of(target), Phase.TIR, checked)


@compiling()
def compile(
    mod: object,
    target: Any = None,
    *,
    checked: bool = False,
    inputs: Sequence[Any] | Mapping[str, Any] = (),
) -> Any:
    """Like `build`, but through every phase of the pipeline, and for Relax functions too.

    `mod` may also be any object or file that a front end takes. Some need example `inputs`, in
    order or by name, and the result is then specialized to them.
    """
    if not isinstance(inputs, Mapping | tuple | list):
        raise InvalidTypeError(f"`inputs` is a list or a dictionary, not {type(inputs).__name__}")
    examples = Examples((), inputs) if isinstance(inputs, Mapping) else Examples(inputs)
    module = verified(specialized(load(mod), examples)[0])
    built = _built(module, chosen := Target.of(target), Phase.GRAPH, checked)
    if all(isinstance(function, PrimFunc) for function in module.functions.values()):
        return built
    from ...backends.graph.executable import Executable  # A build of kernels skips this import.

    for name, function in module.functions.items() if isinstance(built, Executable) else ():
        if isinstance(function, PrimFunc) and (symbol := function.get_attr("global_symbol")):
            for key in (name.name_hint, symbol):
                built.defer(key, partial(_compiled_alone, function, chosen, checked))
    return built


def _compiled_alone(kernel: PrimFunc, target: Any, checked: bool) -> Any:
    return compile(kernel, target, checked=checked).entry_func


@compiling()
def build_graph(
    mod: Program,
    target: Any = None,
    params: Mapping[str, Any] | None = None,
    pipeline: Pass | str | None = None,
    exec_mode: str = "compiled",
    *,
    relax_pipeline: Pass | str | None = None,
    checked: bool = False,
) -> Any:
    """Compile a Relax module for a `VirtualMachine`. This is `relax.build`.

    `params` become constants, in each function that has parameters of those names. The pipeline,
    a pass or a name for `get_pipeline`, runs before the usual passes. `exec_mode` changes nothing.
    """
    from ...passes.graph.pipelines import DEFAULT_PIPELINES, get_pipeline

    if params:
        mod = _with_params(verified(mod), params)
    if (first := relax_pipeline or pipeline) and first not in DEFAULT_PIPELINES:
        mod = (get_pipeline(first) if isinstance(first, str) else first)(verified(mod))
    return compile(mod, target, checked=checked)


def _with_params(module: IRModule, params: Mapping[str, Any]) -> IRModule:
    unused = set(params)
    for name, function in module.functions.items():
        is_entry = name.name_hint == "main" or function.get_attr("global_symbol")
        if isinstance(function, Function) and is_entry:
            own = {each.name: params[each.name] for each in function.params if each.name in params}
            module[name] = function.bind_params(own) if own else function
            unused -= own.keys()
    if unused:
        raise MissingNameError(f"no function of the module has a parameter `{min(unused)}`")
    return module


def evaluate(kernel: PrimFunc, *arguments: Any) -> Any:
    """Run a kernel compiled, in place, for a pass that needs its result.

    The passes that this takes are no part of the user's build, so no instrument sees them.
    """
    key = fingerprint(kernel)
    if (built := _evaluated.get(key)) is None:
        if len(_evaluated) >= _MOST_EVALUATED:
            _evaluated.clear()
        with PassContext():
            built = _evaluated[key] = build(kernel, "llvm")
    return built(*arguments)


def _only_kernels(module: IRModule) -> IRModule:
    for name, function in module.functions_items():
        if not isinstance(function, PrimFunc):
            raise InvalidTypeError(f"`{name.name_hint}` is not a PrimFunc\nUse `tirjit.compile`.")
    return module


@compiling()
def lower(
    mod: Program,
    args: Any = None,
    name: str | None = None,
    *,
    simple_mode: bool = False,
    target: Any = None,
    checked: bool = False,
    first: Phase = Phase.TIR,
) -> IRModule:
    """Give the module that `build` hands to a back end, or `compile` if `first` is `Phase.GRAPH`.

    `args` and `simple_mode` are ignored.
    """
    return _lowered(verified(mod, name), Target.of(target), first, checked)


def verified(program: Program, name: str | None = None) -> IRModule:
    """Check a user's program, and give it in the form that the pipeline starts from."""
    if isinstance(program, BaseFunc):
        program = IRModule.from_expr(program.with_attr("global_symbol", name) if name else program)
    if not isinstance(program, IRModule):
        advice = "Pass its `.mod`." if hasattr(program, "mod") else "Write it with `@T.prim_func`."
        raise InvalidTypeError(
            f"expected a PrimFunc or an IRModule, not {type(program).__name__}\n{advice}"
        )
    module = program.clone()
    for key, kernel in program.functions_of(PrimFunc).items():
        body = with_shared_values_named(kernel.body)
        check_limits(body, f"the kernel `{key.name_hint}`")
        module[key] = kernel if body is kernel.body else kernel.with_body(body)
    module = with_unique_definitions(module)
    verify(module)
    return with_declared_types_checked(module)


def _lowered(module: IRModule, target: Target, first: Phase, checked: bool) -> IRModule:
    config = {"tir.instrument_bound_checkers": True} if checked else {}
    graphs = module.functions_of(Function).values()
    start_ahead(sum(1 for each in graphs for _ in find(each, Call)))
    with target, PassContext.current().configured(config):
        return run_pipeline(module, first)


def backend_for(target: Target) -> BackendSpec:
    backends = plugin_manager().contributions(BackendSpec)
    if target.kind.name not in backends:
        raise target.unsupported(backends)
    return backends[target.kind.name].spec


def _built(module: IRModule, target: Target, first: Phase, checked: bool) -> Any:
    backend = backend_for(target)

    def make() -> Any:
        lowered = _lowered(module, target, first, checked) if backend.lowered else module
        return backend.build(lowered, target)

    if not (backend.save and backend.load):
        return make()
    key = partial(fingerprint, module, labels=True)
    return cached(key, make, backend.save, backend.load, first.name, checked, target.export())

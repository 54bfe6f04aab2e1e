"""Running the passes, checking what outside ones return, and naming the pass in an error."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import groupby
from typing import Any, NamedTuple

from ...ir.arith import sharing_results
from ...ir.base import structural_equal
from ...ir.error import PassError, TirjitError, suggestion
from ...ir.module import IRModule
from ...ir.target import Target
from ...ir.tir import PrimFunc
from ...ir.tir.transform import is_prim_func_pass
from ...ir.tir.uniqueness import with_unique_definitions
from ...ir.transform import Pass, PassContext, PassInfo
from ...ir.verifier import verify
from ..registry.manager import Contribution, Owner, plugin_manager
from ..registry.ordering import ordered_passes
from ..registry.specs import PassSpec, Phase, ScheduleStoreSpec
from .progress import report
from .workers import in_workers, worker_count

__all__ = ["run_pipeline", "step_of"]

Entry = Contribution[PassSpec]


def run_pipeline(
    module: IRModule, first: Phase, only: Callable[[Entry], bool] | None = None
) -> IRModule:
    """Take a well-formed module through the phases from `first` on, under the current context.

    `only` picks among the passes that would run.
    """
    context = PassContext.current()
    guards: list[Entry] = []
    entries = [each for each in filter(only, _selected(context)) if each.spec.phase >= first]
    for is_per_kernel, group in groupby(entries, _is_per_kernel):
        module = (_run_in_workers if is_per_kernel else _run)(module, list(group), guards)
    return module


@sharing_results()
def _run(module: IRModule, entries: list[Entry], guards: list[Entry]) -> IRModule:
    """Run passes in this process, and append to `guards` each guard pass that runs."""
    context = PassContext.current()
    for entry in entries:
        spec, owner = entry
        if not context.enables((step := step_of(entry)).info):
            continue
        report(spec.name)
        before, module = module, step(module)
        if not owner.builtin and guards:
            module = _guarded_again(before, module, entry, guards)
        if spec.guard:
            guards.append(entry)
    return module


def _is_per_kernel(entry: Entry) -> bool:
    return entry.spec.per_kernel and is_prim_func_pass(_created(entry))


class _Job(NamedTuple):
    """One kernel, with all that a worker needs to run passes on it as this process would."""

    module: IRModule
    passes: list[str]
    guards: list[str]
    contexts: list[AbstractContextManager[Any]]
    cache_key: str


def _run_in_workers(module: IRModule, entries: list[Entry], guards: list[Entry]) -> IRModule:
    """Send the kernels of a large module to workers, and do here any that they leave undone."""
    kernels = {n.name_hint: f for n, f in module.functions.items() if isinstance(f, PrimFunc)}
    if not worker_count(len(kernels)):
        return _run(module, entries, guards)
    from .cache_key import cache_key  # Importing `hookimpl` must not import Numba.

    context, stores = PassContext.current(), plugin_manager().by_priority(ScheduleStoreSpec)
    names = [each.spec.name for each in entries if context.enables(step_of(each).info)]
    if not names or (key := cache_key()) is None:
        return _run(module, entries, guards)
    contexts: list[Any] = [context, Target.of(None), *(store.context() for store in stores)]
    shared = names, [each.spec.name for each in guards], contexts, key.digest
    jobs = {name: _Job(IRModule({name: each}), *shared) for name, each in kernels.items()}
    activity = "scheduling" if entries[0].spec.phase is Phase.SCHEDULE else "lowering"
    results = in_workers(_run_job, jobs, activity)
    done = {name: each[name] for name, each in results.items() if each is not None}
    rest = {name: each for name, each in module.functions.items() if name.name_hint not in done}
    result = module.clone()
    result.update(_run(IRModule(rest, module.attrs), entries, guards))
    result.update(done)
    return result


def _run_job(job: _Job) -> IRModule | None:
    """Run in a worker. None leaves the kernel to the parent, which can show its warnings."""
    from .cache_key import cache_key

    known = {each.spec.name: each for each in ordered_passes()}
    with ExitStack() as stack:
        for context in job.contexts:
            stack.enter_context(context)
        if (key := cache_key()) is None or key.digest != job.cache_key:
            return None  # For example, a plugin was installed after the parent had started.
        entries, guards = ([known[name] for name in names] for names in (job.passes, job.guards))
        with warnings.catch_warnings(record=True, action="always") as warned:
            module = _run(job.module, entries, guards)
    return None if warned else module


def _selected(context: PassContext) -> list[Entry]:
    entries = ordered_passes()
    specs = {spec.name: spec for spec, _ in entries}
    for name in context.required_pass:
        if name not in specs:
            similar = suggestion(name, specs)
            raise PassError(f"the pass `{name}` is required, but no plugin defines it{similar}")
    for name in context.disabled_pass:
        if name in specs and specs[name].essential:
            raise PassError(
                f"the pass `{name}` cannot be disabled: nothing can be built without it\n"
                "Take it out of `disabled_pass`."
            )
    wanted = [
        Contribution(spec, owner)
        for spec, owner in entries
        if (spec.default or spec.name in context.required_pass)
        and spec.name not in context.disabled_pass
    ]
    return sorted([*wanted, *_configured(context)], key=lambda entry: entry.spec.phase)


def _configured(context: PassContext) -> Iterator[Entry]:
    """Read TVM's `tir.add_lower_pass`: its stage 0 sees blocks, and later ones see flat loops."""
    pairs = context.config.get("tir.add_lower_pass", ())
    for stage, extra in sorted(pairs, key=lambda pair: int(pair[0])):
        if not isinstance(extra, Pass):
            raise PassError(f"`tir.add_lower_pass` holds {extra!r}, which is not a pass")
        spec = PassSpec(extra.info.name, extra, Phase.LOOPS if stage else Phase.TIR)
        yield Contribution(spec, Owner("tir.add_lower_pass"))


@contextmanager
def _blamed(entry: Entry, fault: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if entry.owner.builtin and isinstance(error, TirjitError):
            raise  # It is about the user's program, and there is no plugin to point them to.
        raise PassError(
            f"the pass `{entry.spec.name}`, from {entry.owner}, {fault}: "
            f"{type(error).__name__}: {error}"
        ) from error


def _created(entry: Entry) -> Pass:
    with _blamed(entry, "could not be made"):
        return entry.spec.create()


def step_of(entry: Entry) -> Pass:
    """Make the pass, under the name that its plugin gave it.

    Only the result of an outside pass is verified and guarded again. That limits nothing that it
    may do. Built-in passes get the same checks from the test suite, which saves compile time.
    """
    (spec, owner), inner = entry, _created(entry)

    def transform(module: IRModule, context: PassContext) -> IRModule:
        with _blamed(entry, "failed"):
            result = inner.apply(module, context)
        if not owner.builtin and result.functions != module.functions:
            with _blamed(entry, "returned a malformed program"):
                verify(result := with_unique_definitions(result))
        return result

    origin = spec.phase.name, str(owner), owner.distribution
    return Pass(transform, PassInfo(inner.info.opt_level, spec.name, (), spec.essential, *origin))


def _guarded_again(
    before: IRModule, after: IRModule, cause: Entry, guards: list[Entry]
) -> IRModule:
    """Run the guard passes again on each function that an outside pass has changed."""
    from ...passes.lowering.loop_kinds import ALREADY_GUARDED  # A plugin's import stays quick.

    changed = [
        name
        for name, function in after.functions_items()
        if name not in before or not structural_equal(function, before[name])
    ]
    for guard in guards if changed else ():
        try:
            with PassContext.current().configured({ALREADY_GUARDED: before}):
                after = _restricted(step_of(guard), [name.name_hint for name in changed])(after)
        except TirjitError as error:
            error.message += f"\nThis came of the pass `{cause.spec.name}`, from {cause.owner}."
            raise
    return after


def _restricted(step: Pass, names: list[str]) -> Pass:
    def transform(module: IRModule, context: PassContext) -> IRModule:
        part = IRModule({name: module[name] for name in names}, module.attrs)
        module.update(step.apply(part, context))
        return module

    return Pass(transform, step.info)

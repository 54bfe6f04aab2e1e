"""Running the passes, and holding each to account for what it does."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import groupby

from ...ir.base import structural_equal
from ...ir.error import PassError, TirjitError
from ...ir.module import IRModule
from ...ir.tir import PrimFunc
from ...ir.tir.transform import is_prim_func_pass
from ...ir.tir.uniqueness import with_unique_definitions
from ...ir.transform import Pass, PassContext, PassInfo
from ...ir.verifier import verify
from ..registry.manager import Contribution, Owner
from ..registry.ordering import ordered_passes
from ..registry.specs import PassSpec, Phase
from .progress import report
from .workers import worker_count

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
    for is_by_kernel, stretch in groupby(entries, _is_by_kernel):
        if is_by_kernel:
            module = _run_by_kernel(module, list(stretch), guards)
        else:
            module = _run(module, stretch, guards)
    return module


def _run(module: IRModule, entries: Iterable[Entry], guards: list[Entry]) -> IRModule:
    """`guards` lists those that have run so far, and grows."""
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


def _is_by_kernel(entry: Entry) -> bool:
    """A built-in pass of this kind looks at nothing but its kernel. An outside one may."""
    return entry.owner.builtin and is_prim_func_pass(entry.spec.create())


def _run_by_kernel(module: IRModule, entries: list[Entry], guards: list[Entry]) -> IRModule:
    """Leave the kernels of a large module to workers, and do here what they have not done."""
    context = PassContext.current()
    kernels = {n.name_hint: f for n, f in module.functions.items() if isinstance(f, PrimFunc)}
    if not worker_count(len(kernels)):
        return _run(module, entries, guards)
    from .kernel_steps import transformed_in_workers  # It loads the back end.

    names = [each.spec.name for each in entries if context.enables(step_of(each).info)]
    activity = "scheduling" if entries[0].spec.phase is Phase.SCHEDULE else "lowering"
    done = transformed_in_workers(kernels, names, activity) if names else {}
    rest = {name: each for name, each in module.functions.items() if name.name_hint not in done}
    result = module.clone()
    result.update(_run(IRModule(rest, module.attrs), entries, guards))
    result.update(done)
    return result


def _selected(context: PassContext) -> list[Entry]:
    entries = ordered_passes()
    specs = {spec.name: spec for spec, _ in entries}
    for name in context.required_pass:
        if name not in specs:
            similar = "".join(f"\nDid you mean `{n}`?" for n in get_close_matches(name, specs, 1))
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
            raise  # It speaks of the user's program, and callers catch it by its class.
        raise PassError(
            f"the pass `{entry.spec.name}`, from {entry.owner}, {fault}: "
            f"{type(error).__name__}: {error}"
        ) from error


def step_of(entry: Entry) -> Pass:
    """Make the pass, under the name that its plugin gave it."""
    spec, owner = entry
    with _blamed(entry, "could not be made"):
        inner = spec.create()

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
    """Built-in passes keep what the guards established. An outside pass may not have."""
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

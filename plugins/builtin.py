"""The core plugin: the standard operators, passes, schedule rules, intrinsics and back ends."""

from collections.abc import Iterator
from functools import partial

from ..backends import CPU_KINDS, Module, build_interpreted, build_native
from ..ir.operators import Operator, builtin_operators
from ..ir.transform import Pass
from .registry.hooks import hookimpl
from .registry.specs import BackendSpec, IntrinsicSpec, PassSpec, Phase, RuleSpec


def _find_blocks() -> Pass:
    from ..schedule.plain_loops import FindBlocks

    return FindBlocks()


def _use_dot_products() -> Pass:
    from ..passes.graph.dot_products import UseDotProducts

    return UseDotProducts()


def _auto_schedule() -> Pass:
    from .driver.automatic import AutoSchedule  # A plain `build` has no use for the rules.

    return AutoSchedule()


@hookimpl
def tirjit_passes() -> Iterator[PassSpec]:
    # Imported here, so that a plugin pays nothing for lowering when it imports `hookimpl`.
    from ..passes.graph import ESSENTIAL, PHASES, PackWeights
    from ..passes.lowering import LOWERING

    spec = partial(PassSpec, per_kernel=True)
    previous: tuple[str, ...] = ()
    for phase, makers in PHASES.items():
        for make in makers:
            name = f"relax.{make.__name__}"
            yield spec(name, make, Phase[phase], previous, essential=make in ESSENTIAL)
            previous = (name,)
    # It leaves most kernels alone, so a trip to the workers would cost more than it does.
    yield PassSpec("tir.FindBlocks", _find_blocks, Phase.FUSE, previous)
    yield spec("tir.UseDotProducts", _use_dot_products, Phase.FUSE, ("tir.FindBlocks",))
    yield spec("tir.AutoSchedule", _auto_schedule, Phase.SCHEDULE)
    yield spec("relax.PackWeights", PackWeights, Phase.SCHEDULE, ("tir.AutoSchedule",))
    for make, optional, guard in LOWERING:
        name = f"tir.{make.__name__}"
        yield spec(name, make, Phase.LOWER, previous, essential=not optional, guard=guard)
        previous = (name,)


@hookimpl
def tirjit_schedule_rules() -> list[RuleSpec]:
    from ..schedule.rules import BUILTIN_RULES

    return [RuleSpec(name, rule) for name, rule in BUILTIN_RULES.items()]


@hookimpl
def tirjit_intrinsics() -> list[IntrinsicSpec]:
    from ..schedule.intrinsics import builtin_intrinsics

    return [IntrinsicSpec(*each) for each in builtin_intrinsics()]


def _save(built: Module) -> bytes:
    from ..backends.library import module_bytes  # It imports Numba.

    return module_bytes(built)


def _load(data: bytes) -> Module:
    from ..backends.library import module_from_bytes

    return module_from_bytes(data)


@hookimpl
def tirjit_backends() -> list[BackendSpec]:
    native = [BackendSpec(kind, build_native, save=_save, load=_load) for kind in CPU_KINDS]
    return [*native, BackendSpec("interpreter", build_interpreted, lowered=False)]


@hookimpl
def tirjit_operators() -> list[Operator]:
    return builtin_operators()

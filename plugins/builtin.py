"""tirjit's own parts, as a plugin like any other."""

from collections.abc import Iterator

from ..backends import CPU_KINDS, build_interpreted, build_native
from ..ir.operators import Operator, builtin_operators
from ..ir.transform import Pass
from .registry.hooks import hookimpl
from .registry.specs import BackendSpec, ConverterSpec, IntrinsicSpec, PassSpec, Phase, RuleSpec

__all__ = [
    "tirjit_backends",
    "tirjit_intrinsics",
    "tirjit_onnx_converters",
    "tirjit_operators",
    "tirjit_passes",
    "tirjit_schedule_rules",
]


def _find_blocks() -> Pass:
    from ..schedule.plain_loops import FindBlocks

    return FindBlocks()


def _auto_schedule() -> Pass:
    from .driver.automatic import AutoSchedule  # A plain `build` has no use for the rules.

    return AutoSchedule()


@hookimpl
def tirjit_passes() -> Iterator[PassSpec]:
    # Imported here, so that a plugin pays nothing for lowering when it imports `hookimpl`.
    from ..passes.graph import ESSENTIAL, PHASES, PackWeights
    from ..passes.lowering import LOWERING

    previous: tuple[str, ...] = ()
    for phase, makers in PHASES.items():
        for make in makers:
            name = f"relax.{make.__name__}"
            yield PassSpec(name, make, Phase[phase], previous, essential=make in ESSENTIAL)
            previous = (name,)
    yield PassSpec("tir.FindBlocks", _find_blocks, Phase.FUSE, previous)
    yield PassSpec("tir.AutoSchedule", _auto_schedule, Phase.SCHEDULE)
    yield PassSpec("relax.PackWeights", PackWeights, Phase.SCHEDULE, ("tir.AutoSchedule",))
    for make, optional, guard in LOWERING:
        name = f"tir.{make.__name__}"
        yield PassSpec(name, make, Phase.LOWER, previous, essential=not optional, guard=guard)
        previous = (name,)


@hookimpl
def tirjit_schedule_rules() -> list[RuleSpec]:
    from ..schedule.rules import BUILTIN_RULES

    return [RuleSpec(name, rule) for name, rule in BUILTIN_RULES.items()]


@hookimpl
def tirjit_intrinsics() -> list[IntrinsicSpec]:
    from ..schedule.intrinsics import builtin_intrinsics

    return [IntrinsicSpec(*each) for each in builtin_intrinsics()]


@hookimpl
def tirjit_onnx_converters() -> list[ConverterSpec]:
    from .onnx.converters import CONVERTERS

    return CONVERTERS


@hookimpl
def tirjit_backends() -> list[BackendSpec]:
    native = [BackendSpec(kind, build_native) for kind in CPU_KINDS]
    return [*native, BackendSpec("interpreter", build_interpreted, lowered=False)]


@hookimpl
def tirjit_operators() -> list[Operator]:
    return builtin_operators()

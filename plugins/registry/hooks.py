"""The hooks that a plugin may implement.

Each takes no arguments and returns a list of one kind of `Spec`. A new hook needs only its
declaration here; `PluginManager.contributions` then finds and validates what it returns.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

import pluggy

from ...ir.operators import Operator
from .specs import (
    BackendSpec,
    ConverterSpec,
    FrontendSpec,
    InstrumentSpec,
    IntrinsicSpec,
    Named,
    NumpyFunctionSpec,
    PassSpec,
    RuleSpec,
    ScheduleStoreSpec,
)

__all__ = ["API_VERSION", "HOOK_NAMES", "PROJECT", "hookimpl"]

PROJECT = "tirjit"
"""The name of pluggy's project, and of the entry-point group."""

API_VERSION = 1
"""The version of these hooks. A plugin names the one that it needs as `tirjit_api_version`."""

hookimpl = pluggy.HookimplMarker(PROJECT)
"""Marks a function of a plugin as the implementation of the hook of the same name."""

HOOK_NAMES: dict[type[Named], str] = {}

Hook = TypeVar("Hook", bound=Callable[[], Iterable[Named] | None])


def _contributes(kind: type[Named]) -> Callable[[Hook], Hook]:
    def declare(hook: Hook) -> Hook:
        HOOK_NAMES[kind] = hook.__name__
        return pluggy.HookspecMarker(PROJECT)(hook)

    return declare


@_contributes(PassSpec)
def tirjit_passes() -> Iterable[PassSpec] | None:
    """Give passes to put in the pipeline."""


@_contributes(FrontendSpec)
def tirjit_frontends() -> Iterable[FrontendSpec] | None:
    """Give readers of new kinds of object or file."""


@_contributes(BackendSpec)
def tirjit_backends() -> Iterable[BackendSpec] | None:
    """Give back ends for new kinds of target."""


@_contributes(Operator)
def tirjit_operators() -> Iterable[Operator] | None:
    """Give Relax operators."""


@_contributes(RuleSpec)
def tirjit_schedule_rules() -> Iterable[RuleSpec] | None:
    """Give rules for the automatic scheduler."""


@_contributes(ScheduleStoreSpec)
def tirjit_schedule_stores() -> Iterable[ScheduleStoreSpec] | None:
    """Give stores of ready-made schedules, such as tuning records."""


@_contributes(InstrumentSpec)
def tirjit_instruments() -> Iterable[InstrumentSpec] | None:
    """Give pass instruments for the command line."""


@_contributes(IntrinsicSpec)
def tirjit_intrinsics() -> Iterable[IntrinsicSpec] | None:
    """Give micro-kernels for `Schedule.tensorize`."""


@_contributes(NumpyFunctionSpec)
def tirjit_numpy_functions() -> Iterable[NumpyFunctionSpec] | None:
    """Give compiled forms of functions that `jit` would hand back to Python."""


@_contributes(ConverterSpec)
def tirjit_onnx_converters() -> Iterable[ConverterSpec] | None:
    """Give translations of ONNX operators to Relax."""

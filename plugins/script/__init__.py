"""The plugin that reads Python and TVMScript files, and takes a `Schedule` as a program."""

import sys
from pathlib import Path
from typing import Any

from ..registry.hooks import hookimpl
from ..registry.specs import FrontendSpec


def _is_schedule(source: object) -> bool:
    module = sys.modules.get("tirjit.schedule.schedule")  # None exists until it is imported.
    return isinstance(source, getattr(module, "Schedule", ()))


def _load(source: Any) -> object:
    from .reading import programs_in, scheduled_module

    return programs_in(source) if isinstance(source, Path) else scheduled_module(source)


@hookimpl
def tirjit_frontends() -> list[FrontendSpec]:
    return [FrontendSpec("script", _load, accepts=_is_schedule, suffixes=".py")]

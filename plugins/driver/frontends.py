"""From an object or a file to IR, through the front end that takes it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...ir.error import InvalidTypeError, InvalidValueError, PluginError
from ...ir.expr import BaseFunc
from ...ir.module import IRModule
from ..registry.manager import plugin_manager
from ..registry.models import Examples, Model
from ..registry.specs import FrontendSpec

__all__ = ["frontend_for", "frontend_for_file", "load", "load_file", "specialized"]

Loaded = IRModule | BaseFunc | Model


def frontend_for(source: object) -> FrontendSpec | None:
    """Find the front end that accepts an object."""
    for frontend in plugin_manager().by_priority(FrontendSpec):
        try:
            if frontend.accepts(source):
                return frontend
        except Exception as error:  # The object may be any global of the user's script.
            raise PluginError(
                f"the front end `{frontend.name}` failed on a {type(source).__name__}: {error!r}\n"
                "Its `accepts` must answer for any object."
            ) from error
    return None


def frontend_for_file(path: Path) -> FrontendSpec | None:
    frontends = plugin_manager().by_priority(FrontendSpec)
    return next((each for each in frontends if path.suffix.lower() in each.suffixes), None)


def load(source: object) -> Loaded:
    """Load an object, or the last program of a file."""
    if isinstance(source, Loaded):
        return source
    if frontend := frontend_for(source):
        return _checked(frontend, frontend.load(source))
    if isinstance(source, str | os.PathLike):
        return load([*load_file(Path(source)).values()][-1])
    names = ", ".join(plugin_manager().contributions(FrontendSpec))
    raise InvalidTypeError(
        f"expected a PrimFunc, an IRModule or what a front end takes, not {type(source).__name__}\n"
        f"The front ends are {names}. A plugin can add one through the `tirjit_frontends` hook."
    )


def load_file(path: Path, fallback: FrontendSpec | None = None) -> Mapping[str, object]:
    """Give a file's programs by name, each to be passed to `load`."""
    if (frontend := frontend_for_file(path) or fallback) is None:
        frontends = plugin_manager().by_priority(FrontendSpec)
        suffixes = ", ".join(sorted({suffix for each in frontends for suffix in each.suffixes}))
        raise InvalidValueError(f"no front end reads the file {str(path)!r}\nThey read {suffixes}.")
    loaded = frontend.load(path)
    is_several = isinstance(loaded, dict) and loaded
    return loaded if is_several else {path.stem: _checked(frontend, loaded)}


def _checked(frontend: FrontendSpec, loaded: object) -> Loaded:
    if not isinstance(loaded, Loaded):
        raise PluginError(
            f"the front end `{frontend.name}` gave a {type(loaded).__name__}, "
            "not an IRModule, a function of the IR or a Model"
        )
    return loaded


def specialized(program: Loaded, examples: Examples) -> tuple[IRModule, Sequence[Any]]:
    """Give the IR for calls like the example, and the example as that IR's leading arguments."""
    if isinstance(program, Model):
        ir, arguments = program.specialize(examples)
        return _as_module(ir), arguments
    if examples.keywords:
        raise InvalidTypeError("inputs by name are only for a `jit` function or a model")
    return _as_module(program), examples.arguments


def _as_module(program: IRModule | BaseFunc) -> IRModule:
    return IRModule.from_expr(program) if isinstance(program, BaseFunc) else program

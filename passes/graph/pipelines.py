"""Series of graph passes, by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ...ir.error import InvalidValueError, MissingNameError
from ...ir.transform import Pass, Sequential
from . import PHASES, AnnotateTIROpPattern, FoldConstant, FuseOps, FuseTIR, LegalizeOps

__all__ = ["DEFAULT_PIPELINES", "get_pipeline", "register_pipeline", "zero_pipeline"]

Maker = TypeVar("Maker", bound=Callable[..., Pass])

DEFAULT_PIPELINES = ("default", "default_build")
"""The names of the built-in graph passes that every build runs."""


def zero_pipeline(*, enable_warning: bool = False) -> Pass:
    """Give the pass that legalizes, folds constants and fuses."""
    legalize = LegalizeOps(enable_warning=enable_warning)
    passes = [legalize, AnnotateTIROpPattern(), FoldConstant(), FuseOps(), FuseTIR()]
    return Sequential(passes, name="zero_pipeline")


def _default_pipeline() -> Pass:
    passes = [make() for phase in ("GRAPH", "LEGALIZE", "FUSE") for make in PHASES[phase]]
    return Sequential(passes, name="default_pipeline")


_makers: dict[str, Callable[..., Pass]] = dict.fromkeys(DEFAULT_PIPELINES, _default_pipeline)
_makers["zero"] = zero_pipeline


def get_pipeline(name: str = "zero", **options: Any) -> Pass:
    """Give a pipeline. The options go to the function that makes it."""
    if name not in _makers:
        known = ", ".join(f"`{each}`" for each in sorted(_makers))
        raise MissingNameError(f"there is no pipeline `{name}`; there are {known}")
    return _makers[name](**options)


def register_pipeline(name: str) -> Callable[[Maker], Maker]:
    """Decorate a function that returns a pass, so that `get_pipeline(name)` calls it."""

    def register(make: Maker) -> Maker:
        if name in _makers:
            raise InvalidValueError(f"there is a pipeline `{name}` already\nChoose another name.")
        _makers[name] = make
        return make

    return register

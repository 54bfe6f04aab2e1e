"""A `jit` function as a `Model`."""

import inspect
from typing import Any

from ...ir.tir import PrimFunc
from ..registry.models import Examples, Input, Model
from .jit import JitFunction

__all__ = ["as_model"]


def as_model(function: JitFunction) -> Model:
    parameters = inspect.signature(function.function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]

    def specialize(examples: Examples) -> tuple[PrimFunc, list[Any]]:
        keywords = dict(examples.keywords)
        # The command line gives every input by name, even a positional-only one.
        positional = (p.name for p in named if p.kind is p.POSITIONAL_ONLY and p.name in keywords)
        arguments = examples.arguments or [keywords.pop(name) for name in positional]
        return function.specialized(arguments, keywords)

    return Model(
        specialize,
        [Input(each.name) for each in named if each.default is each.empty],
        optional_inputs=[Input(each.name) for each in named if each.default is not each.empty],
        invalidate=function.cache_clear,
    )

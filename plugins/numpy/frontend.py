"""A `jit` function as a `Model`."""

import inspect
from collections.abc import Sequence
from typing import Any

from ..registry.explanations import Explanation
from ..registry.models import Examples, Input, Model
from .jit import JitFunction

__all__ = ["as_model"]


def as_model(function: JitFunction) -> Model:
    parameters = inspect.signature(function.function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]

    def as_call(examples: Examples) -> tuple[Sequence[Any], dict[str, Any]]:
        keywords = dict(examples.keywords)
        # The command line gives every input by name, even a positional-only one.
        positional = (p.name for p in named if p.kind is p.POSITIONAL_ONLY and p.name in keywords)
        return examples.arguments or [keywords.pop(name) for name in positional], keywords

    def explain(examples: Examples) -> Explanation:
        arguments, keywords = as_call(examples)
        return function.explain(*arguments, **keywords)

    return Model(
        lambda examples: function.specialized(*as_call(examples), is_alone=True),
        [Input(each.name) for each in named if each.default is each.empty],
        optional_inputs=[Input(each.name) for each in named if each.default is not each.empty],
        invalidate=function.cache_clear,
        explain=explain,
    )

"""Finding the variant for a call.

The general way tries each variant's guards in Python, which takes longer than a small kernel runs.
So a variant also has shortcuts in machine code, which make the same tests and are therefore safe to
try on a guess: first that of the previous call, and then the latest for the first argument's shape.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from ...driver.building import compile
from ...driver.workers import compiling
from ..python.inputs import History
from .tracing import Trace
from .variant import Compiled, Guards, Match

__all__ = ["Dispatcher", "InPython", "Options"]

_MOST_GUESSES = 64


@dataclass
class Options:
    """What a `jit` function shares with the parts that it is divided into."""

    target: Any = None
    checked: bool = False
    strict: bool = False
    helpers: dict[CodeType, Any] = field(default_factory=dict)
    """A dispatcher for each function that Python calls on its behalf."""
    kernels: int = 0


class InPython(Guards):
    """A variant that is not one kernel."""

    def __init__(self, trace: Trace, run: Callable[..., Any]) -> None:
        super().__init__(trace)
        self.run, self.failure = run, trace.failure


class Dispatcher:
    # An instance's own `__call__` is its latest shortcut, which falls back on `_call`.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, options: Options) -> None:
        self.options = options
        self.forget()

    def forget(self) -> None:
        self.variants: dict[tuple[Any, ...], list[Compiled | InPython]] = {}
        """By the number of positional arguments and the keywords."""
        self.histories: dict[tuple[Any, ...], History] = {}
        self._guesses: dict[Any, Any] = {}
        self.__call__ = self._call

    def new_variant(
        self, values: Sequence[Any], keywords: Sequence[str], history: History
    ) -> Compiled | InPython:
        raise NotImplementedError

    def in_python(self, *arguments: Any, **keywords: Any) -> Any:
        """Make the call with no compiled code."""
        raise NotImplementedError

    def compiled(self, trace: Trace, keywords: Sequence[str]) -> Compiled:
        def again(*values: Any) -> Any:
            count = len(values) - len(keywords)
            return self.in_python(
                *values[:count], **dict(zip(keywords, values[count:], strict=True))
            )

        module = compile(trace.kernel, self.options.target, checked=self.options.checked)
        self.options.kernels += 1
        return Compiled(trace, module, None if self.options.strict else again)

    def find(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[Any, Match | None]:
        values, form = (*arguments, *keywords.values()), (len(arguments), *keywords)
        for variant in self.variants.get(form, ()):
            if (match := variant.match(values)) is not None:
                return variant, match
        with compiling():  # Threads that race each compile.
            variant = self.new_variant(
                values, [*keywords], self.histories.setdefault(form, History())
            )
        self.variants.setdefault(form, []).append(variant)
        return variant, variant.match(values)

    def _call(self, /, *arguments: Any, **keywords: Any) -> Any:
        shape = getattr(arguments[0], "shape", None) if arguments else None
        if (guess := self._guesses.get(shape) if type(shape) is tuple else None) is not None:
            if (result := guess.attempt(*arguments, **keywords)) is not NotImplemented:
                self.__call__ = guess.shortcut
                return result
        variant, match = self.find(arguments, keywords)
        if isinstance(variant, InPython):
            return variant.run(*arguments, **keywords)
        if match is None:  # Something that it reads is new each time.
            self.variants[len(arguments), *keywords].remove(variant)
            return self.in_python(*arguments, **keywords)
        site = variant.site(match.shapes, [*keywords], self._call)
        if site.shortcut:
            self.__call__ = site.shortcut
            if type(shape) is tuple:
                self._guesses = self._guesses if len(self._guesses) < _MOST_GUESSES else {}
                self._guesses[shape] = site
        return variant.run(match, site)

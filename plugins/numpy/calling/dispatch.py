"""Finding the variant for a call.

The general way tries each variant's guards in Python, which takes longer than a small kernel runs.
So a variant also has shortcuts in machine code, which make the same tests and are therefore safe to
try on a guess: that of the previous call, and then the last few for the first argument's shape.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, Protocol

from ....backends.calling.shortcut import shortcuts_are_at_hand
from ...driver.building import compile
from ...driver.workers import compiling
from ..errors import Unsupported
from ..python.inputs import History
from .tracing import Trace
from .variant import Compiled, Match, Site, Variant, split

__all__ = ["Dispatcher", "Options"]

_MOST_SHAPES, _MOST_GUESSES = 64, 4


class Observer(Protocol):
    """It is told of each kernel and of all that is handed back. It sees each call of a kernel."""

    def compiled(self, variant: Compiled, trace: Trace) -> None: ...
    def handed_back(self, failure: Unsupported) -> None: ...
    def run(self, variant: Compiled, match: Match) -> Any: ...


@dataclass
class Options:
    """What a `jit` function shares with the parts that it is divided into."""

    target: Any = None
    checked: bool = False
    strict: bool = False
    observer: Observer | None = None
    helpers: dict[CodeType, Any] = field(default_factory=dict)
    """A dispatcher for each function that Python calls on its behalf."""
    lock: Any = field(default_factory=threading.RLock)
    """Held while a variant is made, so that threads which need the same one compile it once."""

    def note(self, failure: Unsupported) -> None:
        if self.observer:
            self.observer.handed_back(failure)


class Dispatcher:
    # An instance's own `__call__` is its latest shortcut, which falls back on `_call`.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, options: Options) -> None:
        self.options = options
        self.forget()

    def forget(self) -> None:
        self.variants: dict[tuple[Any, ...], tuple[Variant, ...]] = {}
        """By the number of positional arguments and the keywords."""
        self.histories: dict[tuple[Any, ...], History] = {}
        self._guesses: dict[Any, tuple[Any, ...]] = {}
        self._was_called = False
        self.__call__ = self._call

    @property
    def has_kernels(self) -> bool:
        return any(isinstance(e, Compiled) for each in [*self.variants.values()] for e in each)

    @property
    def is_full(self) -> bool:
        """Whether a new kind of call is left to Python."""
        return False

    def new_variant(
        self, values: Sequence[Any], keywords: Sequence[str], history: History
    ) -> Variant:
        raise NotImplementedError

    def in_python(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Make the call with no compiled code."""
        raise NotImplementedError

    def compiled(self, trace: Trace, keywords: Sequence[str]) -> Compiled:
        def again(*values: Any) -> Any:
            arguments, named = split(values, keywords)
            return self.in_python(*arguments, **named)

        def without_guesses(*values: Any) -> Any:
            arguments, named = split(values, keywords)
            with self.options.lock:
                history.may_guess = False
                form = (len(arguments), *keywords)
                self.variants[form] = tuple(e for e in self.variants[form] if e is not variant)
                self._guesses, self.__call__ = {}, self._call
            return self._call(*arguments, **named)

        options, history = self.options, trace.inputs.history
        module = compile(trace.kernel, options.target, checked=options.checked)
        variant = Compiled(trace, module, again, without_guesses, is_strict=options.strict)
        if options.observer:
            options.observer.compiled(variant, trace)
        return variant

    def find(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[Variant, Match] | None:
        """Give None if there is no room, or something that the function reads is ever new."""
        values, form = (*arguments, *keywords.values()), (len(arguments), *keywords)
        known = self.variants.get(form, ())
        if found := _first_match(known, values):
            return found
        if self.is_full:
            return None
        with compiling(), self.options.lock:  # A fork waits for the first, and so finds no lock.
            if found := _first_match(self.variants.get(form, ())[len(known) :], values):
                return found
            history = self.histories.setdefault(form, History(may_guess=True))
            variant = self.new_variant(values, [*keywords], history)
            self.variants[form] = (*self.variants.get(form, ()), variant)
        return _first_match([variant], values)

    def _call(self, /, *arguments: Any, **keywords: Any) -> Any:
        for guess in self._guesses.get(_first_shape(arguments), ()):
            if (result := guess.attempt(*arguments, **keywords)) is not NotImplemented:
                self.__call__ = guess.shortcut
                return result
        if (found := self.find(arguments, keywords)) is None:
            return self.in_python(*arguments, **keywords)
        return self.run(*found, [*keywords])

    def run(self, variant: Variant, match: Match, keywords: Sequence[str]) -> Any:
        if observer := self.options.observer:
            if isinstance(variant, Compiled):
                return observer.run(variant, match)
        # The code of all shortcuts is compiled once on a machine. That can wait for a second call.
        elif self._was_called or shortcuts_are_at_hand():
            site = variant.site(match, keywords, self._call)
            self.__call__ = site.shortcut or self._call
            if site.attempt:
                self._guess(site, _first_shape(match.registers[: variant.count]))
        self._was_called = True
        return variant.run(match, keywords)

    def _guess(self, site: Site, shape: Any) -> None:
        guesses = self._guesses = self._guesses if len(self._guesses) < _MOST_SHAPES else {}
        others = (each for each in guesses.get(shape, ()) if each is not site)
        guesses[shape] = (site, *others)[:_MOST_GUESSES]


def _first_shape(arguments: Sequence[Any]) -> tuple[int, ...] | None:
    is_array = arguments and hasattr(type(arguments[0]), "__dlpack__")
    shape = getattr(arguments[0], "shape", None) if is_array else None
    return shape if type(shape) is tuple else None


def _first_match(
    variants: Sequence[Variant], values: Sequence[Any]
) -> tuple[Variant, Match] | None:
    for variant in variants:
        if (match := variant.match(values)) is not None:
            return variant, match
    return None

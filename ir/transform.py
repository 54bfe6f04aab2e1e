"""Passes, and the context that they run under."""

from __future__ import annotations

import copy
import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from .error import InvalidTypeError, PassError
from .module import IRModule

__all__ = [
    "Pass",
    "PassContext",
    "PassInfo",
    "Sequential",
    "module_pass",
]


@dataclass(frozen=True)
class PassInfo:
    opt_level: int
    name: str
    required: tuple[str, ...] = ()
    essential: bool = False
    """Nothing can be built without it, so no level or instrument skips it."""
    phase: str | None = None
    """This and the next two are known only for a pass that the pipeline runs."""
    owner: str | None = None
    distribution: str | None = None

    @property
    def label(self) -> str:
        """How an error message names the pass."""
        return f"the pass `{self.name}`" + (f", from {self.owner}," if self.owner else "")


class _Stack(threading.local):
    def __init__(self) -> None:
        self.contexts = [PassContext()]
        self.stopped_at: float | None = None
        self.stopped_for = 0.0


def pass_clock() -> float:
    """Give seconds on a clock that stands still while this thread's instruments work."""
    return (_stack.stopped_at or time.perf_counter()) - _stack.stopped_for


@contextmanager
def _clock_stopped() -> Iterator[None]:
    if _stack.stopped_at:
        yield
        return
    start = _stack.stopped_at = time.perf_counter()
    try:
        yield
    finally:
        _stack.stopped_at = None
        _stack.stopped_for += time.perf_counter() - start


class PassContext:
    """Settings for the passes that this thread runs within a `with` block.

    An instrument is an object with any of the methods of `instrument.PassInstrument`.
    """

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[Any] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.opt_level = opt_level
        self.required_pass = _names("required_pass", required_pass)
        self.disabled_pass = _names("disabled_pass", disabled_pass)
        self.instruments = _instruments(instruments)
        self.config = dict(config or {})

    @staticmethod
    def current() -> PassContext:
        return _stack.contexts[-1]

    def __enter__(self) -> Self:
        self._enter_instruments()
        _stack.contexts.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _stack.contexts.pop()
        self._exit_instruments()

    def override_instruments(self, instruments: Iterable[Any] | None) -> None:
        """Exit the present instruments, and enter these in their place."""
        replacements = _instruments(instruments)
        self._exit_instruments()
        self.instruments[:] = replacements  # In place, as `configured` shares the list.
        self._enter_instruments()

    def _enter_instruments(self) -> None:
        for position, instrument in enumerate(self.instruments):
            try:
                _call([instrument], "enter_pass_ctx")
            except BaseException:
                entered, self.instruments[:] = self.instruments[:position], []
                _call(entered, "exit_pass_ctx")
                raise

    def _exit_instruments(self) -> None:
        try:
            self.notify("exit_pass_ctx")
        except BaseException:
            self.instruments.clear()
            raise

    @contextmanager
    def configured(self, config: Mapping[str, Any]) -> Iterator[None]:
        """Add to the configuration for a while. To the instruments it is still this context."""
        inner = copy.copy(self)
        inner.config = {**self.config, **config}
        _stack.contexts.append(inner)
        try:
            yield
        finally:
            _stack.contexts.pop()

    def notify(self, event: str, *arguments: Any) -> list[Any]:
        """Call a method on each instrument that has it."""
        return _call(self.instruments, event, *arguments) if self.instruments else []

    def enables(self, info: PassInfo) -> bool:
        """Tell whether a `Sequential` runs this pass."""
        if info.name in self.disabled_pass:
            return False
        return self.insists_on(info) or info.opt_level <= self.opt_level

    def insists_on(self, info: PassInfo) -> bool:
        return info.essential or info.name in self.required_pass


def _call(instruments: list[Any], event: str, *arguments: Any) -> list[Any]:
    methods = [getattr(instrument, event, None) for instrument in instruments]
    with _clock_stopped():
        return [method(*arguments) for method in methods if method]


def _instruments(given: Iterable[Any] | None) -> list[Any]:
    if not isinstance(given, Iterable | None):
        raise InvalidTypeError(f"`instruments` is a list, not {given!r}\nPut it in brackets.")
    instruments = list(given or ())
    for each in instruments:
        if isinstance(each, type):
            raise InvalidTypeError(f"an instrument is not a class\nWrite `{each.__name__}()`.")
    return instruments


def _names(argument: str, names: Iterable[str] | None) -> tuple[str, ...]:
    if isinstance(names, str):
        raise InvalidTypeError(f"`{argument}` is a list of names\nWrite [{names!r}].")
    return tuple(names or ())


_stack = _Stack()


class Pass:
    """A function from a module to a new module. The module given is left as it was."""

    def __init__(self, transform: Callable[[IRModule, PassContext], IRModule], info: PassInfo):
        self._transform = transform
        self.info = info

    def __call__(self, mod: IRModule) -> IRModule:
        if not isinstance(mod, IRModule):
            raise InvalidTypeError(
                f"the pass `{self.info.name}` takes an IRModule, not {type(mod).__name__}\n"
                "Wrap a function with `IRModule.from_expr`."
            )
        context = PassContext.current()
        if not (context.insists_on(self.info) or all(context.notify("should_run", mod, self.info))):
            return mod.clone()
        try:
            context.notify("run_before_pass", mod, self.info)
            result = self.apply(mod, context)
            context.notify("run_after_pass", result, self.info)
        except BaseException as error:
            context.notify("run_after_failure", error, self.info)
            raise
        return result

    def apply(self, mod: IRModule, context: PassContext) -> IRModule:
        """Transform a module, unseen by the instruments."""
        result = self._transform(mod.clone(), context)
        if not isinstance(result, IRModule):
            raise PassError(f"the pass `{self.info.name}` returned {result!r}, not an IRModule")
        result = result.clone()
        for name, function in list(result.functions.items()):
            if (old := mod.get(name)) is not None and old is not function:
                result[name] = function.as_successor_of(old)
        return result

    def __repr__(self) -> str:
        return f"<pass {self.info.name}>"


class Sequential(Pass):
    """Passes in order, without those that the context disables or that need a higher level."""

    def __init__(
        self,
        passes: Iterable[Pass] | None = None,
        opt_level: int = 0,
        name: str = "sequential",
        required: Iterable[str] | None = None,
    ) -> None:
        super().__init__(self._run, PassInfo(opt_level, name, tuple(required or ())))
        self.passes = tuple(passes or ())
        for each in self.passes:
            if not isinstance(each, Pass):
                raise InvalidTypeError(f"{each!r} is not a pass\nIf it makes one, call it first.")

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        for each in self.passes:
            if context.enables(each.info):
                mod = each(mod)
        return mod


def pass_factory(opt_level: int) -> Callable[[Callable[[IRModule], IRModule]], Callable[[], Pass]]:
    """Turn `def Name(module)` into `Name()`, which gives a pass of that name."""

    def decorate(transform: Callable[[IRModule], IRModule]) -> Callable[[], Pass]:
        def make() -> Pass:
            return Pass(lambda mod, _: transform(mod), PassInfo(opt_level, transform.__name__))

        for field in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(make, field, getattr(transform, field))
        return make

    return decorate


Lift = Callable[[Callable[..., Any]], Callable[[IRModule, PassContext], IRModule]]


def pass_decorator(method: str, lift: Lift) -> Callable[..., Any]:
    """Make a decorator like `module_pass`.

    It turns a function into a pass, and a class with `method` into a class of passes. `lift` turns
    the user's function into one that transforms a whole module.
    """

    def decorator(
        pass_func: Any = None,
        opt_level: int = 0,
        name: str | None = None,
        required: Iterable[str] | None = None,
    ) -> Any:
        def decorate(target: Any) -> Any:
            info = PassInfo(opt_level, name or target.__name__, tuple(required or ()))
            if not isinstance(target, type):
                return Pass(lift(target), info)
            if not hasattr(target, method):
                raise InvalidTypeError(f"the pass `{info.name}` needs a method `{method}`")

            class ClassPass(Pass):
                def __init__(self, *arguments: Any, **options: Any) -> None:
                    self._instance = target(*arguments, **options)
                    super().__init__(lift(getattr(self._instance, method)), info)

                def __getattr__(self, attribute: str) -> Any:
                    return getattr(object.__getattribute__(self, "_instance"), attribute)

            return functools.update_wrapper(ClassPass, target, updated=())

        return decorate if pass_func is None else decorate(pass_func)

    return decorator


module_pass = pass_decorator("transform_module", lambda transform: transform)
"""Make a pass of `function(mod, ctx)`, or of a class with `transform_module(mod, ctx)`."""

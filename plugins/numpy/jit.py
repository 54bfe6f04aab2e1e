"""`tirjit.jit`: a Python function whose calls run as kernels."""

from __future__ import annotations

import functools
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, overload

from ...backends.tensor import as_numpy
from ...ir.error import InvalidTypeError
from ...ir.tir import PrimFunc
from .calling.dispatch import Options
from .calling.functions import Outermost
from .calling.variant import Compiled
from .python.inputs import History, Plan

if TYPE_CHECKING:
    from ...schedule.schedule import Schedule
    from ..registry.explanations import Explanation

__all__ = ["JitFunction", "jit"]

_STAND_IN = "._stand_in"


class JitFunction(Outermost):
    """What `jit` gives."""

    def __init__(
        self, function: Callable[..., Any], target: Any, checked: bool, strict: bool = False
    ) -> None:
        if not callable(function) or isinstance(function, PrimFunc):
            raise InvalidTypeError(
                f"`jit` takes a function of arrays, not {type(function).__name__}\n"
                "For a PrimFunc, use `tirjit.compile`. Give options by keyword."
            )
        super().__init__(function, Options(target, checked, strict))
        functools.update_wrapper(self, function, updated=())

    def specialized(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], *, is_alone: bool = False
    ) -> tuple[PrimFunc, list[Any]]:
        """Give the kernel for just this call, and the arrays that it reads.

        With `is_alone` it will run without this function, which must not be needed for its results.
        """
        plan = Plan(is_exact=True, has_layouts=False)
        trace = self.trace((*arguments, *keywords.values()), [*keywords], History(), plan)
        if trace.failure:
            advice = f"So `{self.name}` is not one kernel. `explain` shows its parts."
            raise trace.failure.refusal(advice) from trace.failure.__cause__
        if is_alone and trace.outputs.has_open_sizes:
            raise InvalidTypeError(
                f"the size of a result of `{self.name}` depends on data, so no caller of its "
                "kernel can pass an array for it\nCall the function itself, or see its `explain`."
            )
        given = (trace.inputs.example(each.source) for each in trace.inputs.arrays)
        return trace.kernel, [as_numpy(each, "an argument") for each in given]

    def prim_func(self, /, *arguments: Any, **keywords: Any) -> PrimFunc:
        """Give the unscheduled kernel for a call. It takes the call's arrays, then the results."""
        return self.specialized(arguments, keywords)[0]

    def schedule(self, /, *arguments: Any, **keywords: Any) -> Schedule:
        """Give the automatic schedule of the kernel for a call."""
        from ..driver.automatic import auto_schedule  # A kernel from the disk cache needs no rules.

        return auto_schedule(self.prim_func(*arguments, **keywords), target=self.options.target)

    def get_source(self, /, *arguments: Any, fmt: str = "python", **keywords: Any) -> str:
        """Give the code that a call runs, as `"python"`, `"llvm"` or `"asm"`."""
        variant, _ = self.find(arguments, keywords) or (None, None)
        if not isinstance(variant, Compiled):
            raise InvalidTypeError(f"`{self.name}` is not one kernel\nSee its `explain`.")
        return str(variant.module.get_source(fmt))

    def explain(self, /, *arguments: Any, **keywords: Any) -> Explanation:
        """Make a call on copies of the arguments, and tell what ran, and what Python ran."""
        from .calling.report import explained

        return explained(self, arguments, keywords)

    @property
    def _numba_type_(self) -> Any:
        """Numba asks for this when `@njit` code uses the function."""
        if "_dispatcher" not in vars(self):
            from .calling.njit import dispatcher_for

            vars(self).setdefault("_dispatcher", dispatcher_for(self))
        return vars(self)["_dispatcher"]._numba_type_

    def cache_clear(self) -> None:
        """Forget the kernels in memory, so that each kind of call traces the function again."""
        self.options.helpers.clear()
        self.forget()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    @functools.cached_property
    def _stand_in(self) -> FunctionType:
        """A copy of the Python function, under a name that leads to it. Its own leads to `self`."""
        old: Any = self.function
        new = FunctionType(old.__code__, old.__globals__, None, old.__defaults__, old.__closure__)
        new.__kwdefaults__ = old.__kwdefaults__
        new.__dict__.update(old.__dict__)
        new.__name__, new.__module__, new.__doc__ = old.__name__, old.__module__, old.__doc__
        new.__qualname__ = old.__qualname__ + _STAND_IN
        return new

    def __reduce__(self) -> tuple[Any, ...]:
        """Go as a function would: by name, or by value where cloudpickle sees fit."""
        options = self.options.target, self.options.checked, self.options.strict
        if _named(self.function) is not self:
            return JitFunction, (self.function, *options)
        if not isinstance(self.function, FunctionType):
            return pkgutil.resolve_name, (f"{self.__module__}:{vars(self)['__qualname__']}",)
        return _unpickled, (self._stand_in, *options)

    def __copy__(self) -> JitFunction:
        return self

    def __deepcopy__(self, memo: Any) -> JitFunction:
        return self

    def __repr__(self) -> str:
        return f"<tirjit.jit function {self.name}>"


def _named(function: Any) -> Any:
    """Give what a function's name stands for in its module, if anything."""
    found: Any = sys.modules.get(getattr(function, "__module__", ""))
    for name in getattr(function, "__qualname__", "").removesuffix(_STAND_IN).split("."):
        found = getattr(found, name, None)
    return found


def _unpickled(stand_in: FunctionType, *options: Any) -> JitFunction:
    owner = _named(stand_in)
    if isinstance(owner, JitFunction) and vars(owner).get("_stand_in") is stand_in:
        return owner
    stand_in.__qualname__ = stand_in.__qualname__.removesuffix(_STAND_IN)
    return JitFunction(stand_in, *options)


@overload
def jit(
    function: Callable[..., Any], *, target: Any = None, checked: bool = False, strict: bool = False
) -> JitFunction: ...
@overload
def jit(
    *, target: Any = None, checked: bool = False, strict: bool = False
) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(
    function: Any = None, *, target: Any = None, checked: bool = False, strict: bool = False
) -> Any:
    """Compile a function that is written for NumPy, or with `te`, at its first call of each kind.

    What cannot be compiled runs in Python, or with `strict` is an error. The other options are
    `tirjit.compile`'s.
    """
    if function is None:
        return functools.partial(jit, target=target, checked=checked, strict=strict)
    return JitFunction(function, target, checked, strict)

"""`tirjit.jit`: a function of `te` tensors, called on arrays.

A call finds its kernel in one of two ways. The general one builds a key from the arguments and
looks it up, which takes longer than a small kernel runs. So each kind of call also has a shortcut
in machine code, which checks the arguments itself and is therefore safe to try on a guess: first
that of the previous call, and then the latest one for the first argument's shape.
"""

from __future__ import annotations

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, overload

from numpy.typing import NDArray

from ...backends.calling.arguments import aligned_copy
from ...backends.calling.launcher import Launch, decline
from ...backends.calling.overlap import overlap
from ...backends.calling.results import ResultPool
from ...backends.calling.shortcut import make_shortcut
from ...backends.tensor import as_numpy
from ...ir.error import InvalidTypeError
from ...ir.tir import PrimFunc
from ..driver.building import compile
from ..driver.workers import compiling
from .kernels import Traced, describe, has_tensors, is_array, trace_kernel
from .layouts import Layout, layout_of, result_layout, with_layouts

if TYPE_CHECKING:
    from ...schedule.schedule import Schedule

__all__ = ["JitFunction", "jit"]

_STAND_IN = "._stand_in"


def _is_fixed(value: object) -> bool:
    """Tell whether an argument holds no array, and is the same whenever it is the same object."""
    if isinstance(value, tuple):
        return all(map(_is_fixed, value))
    return not (isinstance(value, list) or is_array(value))


def _copy(array: NDArray[Any]) -> NDArray[Any]:
    return aligned_copy(array, array.strides if layout_of(array) else None)


def _outputs(out: Any) -> Sequence[Any]:
    return out if isinstance(out, tuple | list) else () if out is None else (out,)


def _key(values: Sequence[Any], keywords: Iterable[str], out: Any) -> tuple[Hashable, list[Any]]:
    """Give what selects the kernel for a call, and the call's arrays."""
    arrays: list[NDArray[Any]] = []
    described = describe(values, arrays)
    layouts = tuple(map(layout_of, (*arrays, *_outputs(out))))
    return (described, layouts if any(layouts) else (), *keywords), arrays


class _Specialization:
    """The compiled kernel for one kind of call."""

    def __init__(
        self,
        name: str,
        traced: Traced,
        module: Any,
        layouts: Sequence[Layout],
        is_for_out: bool,
        values: Sequence[Any],
        keywords: list[str],
        fallback: Callable[..., Any],
    ) -> None:
        """`layouts` are the results'. With `is_for_out`, they are those of some call's `out`."""
        self.name, self.module, self.is_tuple = name, module, traced.is_tuple
        self.kernel = getattr(module, "entry_func", module)
        self.launch: Launch = getattr(self.kernel, "launch", decline)
        self._fail: Callable[[bytes], Any] = getattr(self.kernel, "reported", decline)
        pairs = zip(traced.results, layouts, strict=True)
        self.pools = [ResultPool(*each, "F" if layout else "C") for each, layout in pairs]
        constants = {at: each for at, each in enumerate(values) if not is_array(each)}
        self.has_shortcut = any(map(is_array, values[:1])) and all(
            map(_is_fixed, constants.values())
        )
        self.is_guessable = self.has_shortcut and not is_for_out
        """A kernel for `out` never fills its pools, so its shortcut misses any call without one."""
        if self.has_shortcut:  # Other constants may hold arrays, which must not be kept alive.
            call = (self.launch, self._fail, self.pools, self.is_tuple, len(values), keywords)
            self.shortcut = make_shortcut(*call, constants, fallback)
            self.attempt = make_shortcut(*call, constants, None)
            """The same, but it gives None for a call of another kind."""

    def run(self, inputs: list[NDArray[Any]], out: Any) -> Any:
        if out is None:
            results = [pool.take() for pool in self.pools]
            self.kernel(*inputs, *results)
            return tuple(results) if self.is_tuple else results[0]
        given = _outputs(out)
        if len(given) != len(self.pools):
            raise InvalidTypeError(
                f"`{self.name}` has {len(self.pools)} result(s), but `out` has {len(given)}"
            )
        if (report := self.launch(*inputs, *given)) is NotImplemented:
            outputs = [as_numpy(each, f"`out` of `{self.name}`", written=True) for each in given]
            apart = [_copy(x) if any(overlap(x, y) for y in outputs) else x for x in inputs]
            self.kernel(*apart, *outputs)
        elif report is not None:
            self._fail(report)
        return tuple(given) if self.is_tuple else given[0]


class JitFunction:
    """What `jit` gives. It compiles a kernel at the first call of each kind."""

    # An instance's own `__call__` is its latest shortcut, which falls back on `_call`.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], target: Any, checked: bool) -> None:
        if not callable(function) or isinstance(function, PrimFunc):
            raise InvalidTypeError(
                f"`jit` takes a function of `te` tensors, not {type(function).__name__}\n"
                "For a PrimFunc, use `tirjit.compile`. Give options by keyword."
            )
        self.function, self._target, self._checked = function, target, checked
        name = getattr(function, "__name__", "")
        self._name = name if name.isidentifier() else "main"
        if "out" in inspect.signature(function).parameters:
            raise InvalidTypeError(
                f"`{self._name}` has a parameter `out`, which is where a call puts its results\n"
                "Rename it, and return the result."
            )
        self._compiled: dict[Hashable, _Specialization] = {}
        self._guesses: dict[Hashable, _Specialization] = {}
        """By the shape of the first argument: the latest kind of call."""
        self.__call__ = self._call
        functools.update_wrapper(self, function, updated=())

    def _call(self, /, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
        values = (*arguments, *keywords.values()) if keywords else arguments
        try:
            guess = self._guesses[values[0].shape]
        except (LookupError, AttributeError, TypeError):
            pass
        else:
            if (result := guess.attempt(*arguments, out=out, **keywords)) is not None:
                self.__call__ = guess.shortcut
                return result
        key, arrays = _key(values, keywords, out)
        found = self._compiled.get(key)
        if found is None:
            if out is None and has_tensors(values):
                return self.function(*arguments, **keywords)  # It joins the caller's kernel.
            found = self._specialized(arguments, keywords, out)
        if found.is_guessable:
            self._guesses[arrays[0].shape] = found
        if found.has_shortcut:
            self.__call__ = found.shortcut
        return found.run(arrays, out)

    @compiling()
    def _specialized(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], out: Any
    ) -> _Specialization:
        """Threads that race each compile, and all go on with the first to finish."""
        values = (*arguments, *keywords.values())
        key, arrays = _key(values, keywords, out)
        traced = trace_kernel(self.function, self._name, arguments, keywords)
        given, shapes = _outputs(out), [shape for shape, _ in traced.results]
        inputs, results = [*map(layout_of, arrays)], [*map(layout_of, given)]
        is_for_out = out is not None and any((*inputs, *results))
        if not is_for_out:
            results = [result_layout(shape, arrays) for shape in shapes]
        elif len(given) != len(shapes) or any(
            layout and len(layout) != len(shape)
            for layout, shape in zip(results, shapes, strict=True)
        ):
            results = [None] * len(shapes)  # The call will say what is wrong with `out`.
        kernel = with_layouts(traced.kernel, [*inputs, *results])
        module = compile(kernel, self._target, checked=self._checked)
        made = _Specialization(
            self._name, traced, module, results, is_for_out, values, [*keywords], self._call
        )
        return self._compiled.setdefault(key, made)

    def prim_func(self, /, *arguments: Any, **keywords: Any) -> PrimFunc:
        """Give the unscheduled kernel for a call. It takes the call's arrays, then the results."""
        return trace_kernel(self.function, self._name, arguments, keywords).kernel

    def schedule(self, /, *arguments: Any, **keywords: Any) -> Schedule:
        """Give the automatic schedule of the kernel for a call."""
        from ..driver.automatic import auto_schedule  # A kernel from the disk cache needs no rules.

        return auto_schedule(self.prim_func(*arguments, **keywords), target=self._target)

    def get_source(self, /, *arguments: Any, fmt: str = "python", **keywords: Any) -> str:
        """Give the code that a call runs, as `"python"`, `"llvm"` or `"asm"`."""
        key, _ = _key((*arguments, *keywords.values()), keywords, None)
        found = self._compiled.get(key) or self._specialized(arguments, keywords, None)
        return str(found.module.get_source(fmt))

    def cache_clear(self) -> None:
        """Forget the kernels in memory, so that each kind of call traces the function again."""
        self._compiled, self._guesses = {}, {}
        self.__call__ = self._call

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
        options = self._target, self._checked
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
        return f"<tirjit.jit function {self._name}>"


def _named(function: Any) -> Any:
    """Give what a function's name stands for in its module, if anything."""
    found: Any = sys.modules.get(getattr(function, "__module__", ""))
    for name in getattr(function, "__qualname__", "").removesuffix(_STAND_IN).split("."):
        found = getattr(found, name, None)
    return found


def _unpickled(stand_in: FunctionType, target: Any, checked: bool) -> JitFunction:
    owner = _named(stand_in)
    if isinstance(owner, JitFunction) and vars(owner).get("_stand_in") is stand_in:
        return owner
    stand_in.__qualname__ = stand_in.__qualname__.removesuffix(_STAND_IN)
    return JitFunction(stand_in, target, checked)


@overload
def jit(
    function: Callable[..., Any], *, target: Any = None, checked: bool = False
) -> JitFunction: ...
@overload
def jit(
    *, target: Any = None, checked: bool = False
) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(function: Any = None, *, target: Any = None, checked: bool = False) -> Any:
    """Compile a function from `te` tensors to a tensor, or to a tuple of them.

    The result is called on arrays, and returns new ones or fills `out=`. It compiles a kernel for
    each set of shapes, dtypes, layouts and other arguments. The options are `tirjit.compile`'s.
    """
    if function is None:
        return functools.partial(jit, target=target, checked=checked)
    return JitFunction(function, target, checked)

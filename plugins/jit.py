"""`tirjit.jit`: a function of `te` tensors, called on arrays."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, overload

from numpy.typing import NDArray

from ..backends.calling.launcher import Launch, decline
from ..backends.calling.overlap import overlap
from ..backends.calling.results import ResultPool
from ..backends.tensor import NDArray as Tensor, as_numpy
from ..ir.error import InvalidTypeError
from ..ir.tir import PrimFunc
from .driver import compile
from .tracing import Traced, describe, has_tensors, trace

if TYPE_CHECKING:
    from ..schedule.schedule import Schedule

__all__ = ["JitFunction", "jit"]


class _Specialization:
    """The compiled kernel for one kind of call."""

    __slots__ = ("is_tuple", "kernel", "launch", "module", "name", "pools")

    def __init__(self, name: str, traced: Traced, module: Any) -> None:
        self.name, self.module, self.is_tuple = name, module, traced.is_tuple
        self.kernel = getattr(module, "entry_func", module)
        self.launch: Launch = getattr(self.kernel, "launch", decline)
        self.pools = [
            ResultPool(tuple(map(int, each.shape)), each.dtype.numpy) for each in traced.results
        ]

    def run(self, inputs: list[NDArray[Any]], out: Any) -> Any:
        if out is None:
            results = [pool.take() for pool in self.pools]
            self.kernel(*inputs, *results)
            return tuple(results) if self.is_tuple else results[0]
        given = out if isinstance(out, tuple | list) else (out,)
        if len(given) != len(self.pools):
            raise InvalidTypeError(
                f"`{self.name}` has {len(self.pools)} result(s), but `out` has {len(given)}"
            )
        if self.launch(*inputs, *given) is not None:
            outputs = [as_numpy(each, f"`out` of `{self.name}`") for each in given]
            apart = [x.copy() if any(overlap(x, y) for y in outputs) else x for x in inputs]
            self.kernel(*apart, *outputs)
        return tuple(given) if self.is_tuple else given[0]


class JitFunction:
    """What `jit` gives. It compiles a kernel at the first call of each kind."""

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
        self._guesses: dict[Hashable, tuple[Launch, Callable[[], Any]]] = {}
        """By the shape of the first argument: the latest call of arrays alone, with one result."""
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
        if not keywords:
            # A guess is enough, since the launcher checks every argument before it runs anything.
            try:
                launch, take = self._guesses[arguments[0].shape]
            except (LookupError, AttributeError, TypeError):
                pass
            else:
                result = take() if out is None else out
                if launch(*arguments, result) is None:
                    return result
        values = (*arguments, *keywords.values()) if keywords else arguments
        arrays: list[NDArray[Any]] = []
        key = (describe(values, arrays), *keywords)
        found = self._compiled.get(key)
        if found is None:
            if out is None and has_tensors(values):
                return self.function(*arguments, **keywords)  # It joins the caller's kernel.
            found = self._specialized(key, arguments, keywords)
        is_simple = arrays and len(arrays) == len(arguments) and not (keywords or found.is_tuple)
        if is_simple and all(map(_is_same, arrays, arguments)):
            self._guesses[arrays[0].shape] = found.launch, found.pools[0].take
        return found.run(arrays, out)

    def _specialized(
        self, key: Hashable, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> _Specialization:
        """Threads that race each compile, and all go on with the first to finish."""
        traced = trace(self.function, self._name, arguments, keywords)
        module = compile(traced.kernel, self._target, checked=self._checked)
        return self._compiled.setdefault(key, _Specialization(self._name, traced, module))

    def prim_func(self, /, *arguments: Any, **keywords: Any) -> PrimFunc:
        """Give the unscheduled kernel for a call. It takes the call's arrays, then the results."""
        return trace(self.function, self._name, arguments, keywords).kernel

    def schedule(self, /, *arguments: Any, **keywords: Any) -> Schedule:
        """Give the automatic schedule of the kernel for a call."""
        from .automatic import auto_schedule  # A kernel from the disk cache needs no rules.

        return auto_schedule(self.prim_func(*arguments, **keywords))

    def get_source(self, /, *arguments: Any, fmt: str = "python", **keywords: Any) -> str:
        """Give the code that a call runs, as `"python"`, `"llvm"` or `"asm"`."""
        key = (describe((*arguments, *keywords.values()), []), *keywords)
        found = self._compiled.get(key) or self._specialized(key, arguments, keywords)
        return str(found.module.get_source(fmt))

    def cache_clear(self) -> None:
        """Forget the kernels in memory, so that each kind of call traces the function again."""
        self._compiled, self._guesses = {}, {}

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        """Pickle by name, as a function does."""
        return str(getattr(self, "__qualname__", self._name))

    def __repr__(self) -> str:
        return f"<tirjit.jit function {self._name}>"


def _is_same(array: NDArray[Any], argument: object) -> bool:
    """Tell whether the launcher would see an argument as this array."""
    return array is argument or isinstance(argument, Tensor)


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
    each set of shapes, dtypes and other arguments. The options are those of `tirjit.compile`.
    """
    if function is None:
        return functools.partial(jit, target=target, checked=checked)
    return JitFunction(function, target, checked)

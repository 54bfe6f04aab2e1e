"""What a build gives: functions to call by name."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Protocol, Self

from ..ir import target
from ..ir.error import InvalidValueError, MissingNameError
from ..ir.expr import GlobalVar
from ..ir.services import Service
from .timing import TimeEvaluator

__all__ = ["BuiltFunction", "Library", "Module", "library"]

_FORMATS = {
    **dict.fromkeys(("python", "py", ""), "python"),
    **dict.fromkeys(("llvm", "ll"), "llvm"),
    **dict.fromkeys(("asm", "s"), "asm"),
}


class BuiltFunction(Protocol):
    def __call__(self, *arguments: Any) -> Any: ...

    def source(self, language: str) -> str:
        """Give the function's code as "python", "llvm" or "asm"."""


class Library(Protocol):
    """Exports and pickles modules. It also makes them, so this file cannot import it."""

    def export_library(self, built: Module, path: str | os.PathLike[str]) -> None: ...
    def reduced(self, built: Module, kernels: Mapping[str, Any]) -> tuple[Any, ...]: ...


library: Service[Library] = Service()


class Module:
    """Built functions. Calling the module calls the one named `entry_name`.

    Several names may stand for one function. The module is also its own `Executable`.
    """

    def __init__(self, functions: Mapping[str, BuiltFunction], entry_name: str = "main") -> None:
        self._functions = dict(functions)
        self.entry_name = entry_name

    def __call__(self, *arguments: Any) -> Any:
        return (self._functions.get(self.entry_name) or self.entry_func)(*arguments)

    def __getitem__(self, name: str | GlobalVar) -> Any:
        try:
            return self._functions[name.name_hint if isinstance(name, GlobalVar) else name]
        except KeyError:
            raise MissingNameError(
                f"the module has no function `{name}`; it has {self._listing()}"
            ) from None

    def __contains__(self, name: str) -> bool:
        return name in self._functions

    __iter__ = None  # Python would otherwise try `module[0]`.

    def get_function(self, name: str, query_imports: bool = False) -> Any:
        return self[name]

    def implements_function(self, name: str, query_imports: bool = False) -> bool:
        return name in self

    @property
    def entry_func(self) -> Any:
        if self.entry_name not in self:
            raise MissingNameError(
                f"the module has no entry function `{self.entry_name}`; it has {self._listing()}\n"
                'Choose one, as in `lib["name"](...)`.'
            )
        return self[self.entry_name]

    @property
    def mod(self) -> Self:
        return self

    def jit(self) -> Self:
        return self

    @property
    def kernels(self) -> dict[str, BuiltFunction]:
        """The functions that were PrimFuncs, by name."""
        return dict(self._functions)

    def export_library(self, file_name: str | os.PathLike[str]) -> None:
        """Write the source and the weights as one file, for `tirjit.runtime.load_module`."""
        library.get().export_library(self, file_name)

    def get_source(self, fmt: str = "python") -> str:
        """Give the code of every function, as `"python"`, `"llvm"` or `"asm"`."""
        if fmt not in _FORMATS:
            raise InvalidValueError(
                f"there is no source format {fmt!r}\nUse 'python', 'llvm' or 'asm'."
            )
        distinct = dict.fromkeys(self._functions.values())
        return "\n\n".join(function.source(_FORMATS[fmt]) for function in distinct)

    def inspect_source(self, fmt: str = "python") -> str:
        return self.get_source(fmt)

    def time_evaluator(
        self,
        func_name: str,
        dev: Any = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
    ) -> TimeEvaluator:
        """Give a function that takes the same arguments as `func_name`, and times it on them."""
        target.device(dev or "cpu")
        return TimeEvaluator(self[func_name], number, repeat, min_repeat_ms)

    def _listing(self) -> str:
        return ", ".join(f"`{name}`" for name in self._functions) or "none"

    def __repr__(self) -> str:
        return f"<tirjit.runtime.Module with {self._listing()}>"

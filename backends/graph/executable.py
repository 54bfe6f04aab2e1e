"""A built module that has Relax functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from operator import getitem
from typing import Any

import numpy as np

from ...ir.expr import GlobalVar
from ..module import BuiltFunction, Module, library
from ..weights import aligned
from .program import Program
from .source import GraphSource

__all__ = ["Executable", "GraphFunction"]


class GraphFunction(partial[Any]):
    """A Relax function of an `Executable`. As a `partial`, it adds no Python frame to a call."""

    executable: Executable
    __name__: str
    parameters: tuple[str, ...]
    plain_entry: tuple[Program, int] | None = None

    def shortcut(self, like: Mapping[str, Any]) -> Callable[..., Any] | None:
        """Give `Program.shortcut` for arguments by name, which a call has accepted."""
        if self.plain_entry is None or like.keys() != set(self.parameters):
            return None
        if not all(type(each) is np.ndarray and each.dtype.isnative for each in like.values()):
            return None
        program, entry = self.plain_entry
        return program.shortcut(entry, {name: like[name] for name in self.parameters})

    def __reduce__(self) -> Any:
        return getitem, (self.executable, self.__name__)

    def __repr__(self) -> str:
        return f"<Relax function {self.__name__}>"


class Executable(Module):
    """Relax functions and their kernels, all to be called by name, from any number of threads."""

    def __init__(self, graph: GraphSource, kernels: Mapping[str, BuiltFunction]) -> None:
        constants = (aligned(e) if isinstance(e, np.ndarray) else e for e in graph.constants)
        self.graph = replace(graph, constants=tuple(constants))
        self._kernels = Module(kernels)
        self._deferred: dict[str, Callable[[], BuiltFunction]] = {}
        namespace: dict[str, Any] = {
            "kernels": kernels,
            "constants": self.graph.constants,
            "native": graph.native,
        }
        exec(compile(graph.text, "<relax module>", "exec"), namespace)
        entries: dict[str, Any] = {
            name: GraphFunction(each) for name, each in namespace["entries"].items()
        }
        for name, function in entries.items():
            function.executable, function.__name__ = self, name
            function.parameters = graph.parameters[name]
        for name, number in namespace.get("plain_entries", {}).items():
            entries[name].plain_entry = namespace["program"], number
        symbols = {symbol: entries[name] for symbol, name in graph.symbols.items()}
        entry = next(iter(entries)) if len(entries) == 1 else "main"
        super().__init__({**kernels, **symbols, **entries}, entry)

    @property
    def kernels(self) -> dict[str, BuiltFunction]:
        """All of them, so those that were deferred are built now."""
        return {name: self[name] for name in self._deferred} | self._kernels.kernels

    def defer(self, name: str, build: Callable[[], BuiltFunction]) -> None:
        """Offer a kernel that no graph calls. It is built when it is first asked for."""
        self._deferred[name] = build

    def __contains__(self, name: str) -> bool:
        return super().__contains__(name) or name in self._deferred

    def __getitem__(self, name: str | GlobalVar) -> Any:
        key = name.name_hint if isinstance(name, GlobalVar) else name
        if key not in self._functions and key in self._deferred:
            self._functions[key] = self._deferred[key]()
        return super().__getitem__(key)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a library does, but leave the deferred kernels unbuilt."""
        kernels, state = self._kernels.kernels, {"_deferred": self._deferred}
        state |= {"entry_name": self.entry_name}  # type: ignore[dict-item]
        if self.graph.is_interpreted:
            return Executable, (self.graph, kernels), state
        return *library.get().reduced(self, kernels), state

    def __copy__(self) -> Executable:
        result = object.__new__(Executable)
        vars(result).update(
            vars(self), _functions={**self._functions}, _deferred={**self._deferred}
        )
        return result

    def __deepcopy__(self, memo: Any) -> Executable:
        return copy(self)  # Neither code nor weights can change.

    def as_text(self) -> str:
        """Give the source of the Relax functions, without their kernels."""
        return "\n\n".join(filter(None, [self.graph.native, self.graph.text]))

    as_python = as_text

    def get_source(self, fmt: str = "python") -> str:
        """Give the code of the kernels. As `"python"`, that of the Relax functions comes first."""
        graphs = [self.as_text()] if fmt in ("python", "py", "") else []
        kernels = [] if self.graph.is_interpreted and graphs else [self._kernels.get_source(fmt)]
        return "\n\n".join([*graphs, *kernels])

"""A built module that has Relax functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...ir.expr import GlobalVar
from ...ir.module import IRModule
from ..module import BuiltFunction, Module
from ..tensor import aligned_empty
from .emit import emit_graphs

__all__ = ["Executable"]

_LINE = 64


def _as_constant(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    array = np.asarray(value)
    if array.ctypes.data % _LINE:
        array = aligned_empty(value.shape, value.dtype)
        array[...] = value
        array.flags.writeable = False
    return array


class Executable(Module):
    """Relax functions and their kernels, all to be called by name, from any number of threads."""

    def __init__(
        self, module: IRModule, kernels: Mapping[str, BuiltFunction], *, interpreted: bool = False
    ) -> None:
        source = emit_graphs(module, interpreted=interpreted)
        self._text, self._kernels = source.text, Module(kernels)
        self._interpreted = interpreted
        self._deferred: dict[str, Callable[[], BuiltFunction]] = {}
        constants = [_as_constant(each) for each in source.constants]
        namespace: dict[str, Any] = {"kernels": kernels, "constants": constants}
        exec(compile(source.text, "<relax module>", "exec"), namespace)
        entries = namespace["entries"]
        for name, function in entries.items():
            function.parameters = tuple(param.name for param in module[name].params)
        symbols = {module[name].get_attr("global_symbol", name): entries[name] for name in entries}
        entry = next(iter(entries)) if len(entries) == 1 else "main"
        super().__init__({**kernels, **symbols, **entries}, entry)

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

    def as_text(self) -> str:
        """Give the source of the Relax functions, without their kernels."""
        return self._text

    as_python = as_text

    def get_source(self, fmt: str = "python") -> str:
        """Give the code of the kernels. As `"python"`, that of the Relax functions comes first."""
        graphs = [self._text] if fmt in ("python", "py", "") else []
        kernels = [] if self._interpreted and graphs else [self._kernels.get_source(fmt)]
        return "\n\n".join([*graphs, *kernels])

    inspect_source = get_source

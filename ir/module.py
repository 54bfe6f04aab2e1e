"""A named collection of functions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from .error import InvalidTypeError, InvalidValueError, MissingNameError
from .expr import BaseFunc, GlobalVar
from .node import Attributes, Printable

__all__ = ["IRModule"]

Kind = TypeVar("Kind", bound=BaseFunc)


class IRModule(Printable):
    """The one mutable part of the IR. Passes and schedules copy it before they change it."""

    def __init__(
        self,
        functions: Mapping[Any, BaseFunc] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self._entries: dict[str, tuple[GlobalVar, BaseFunc]] = {}
        self.attrs = Attributes.of(attrs)
        for name, function in (functions or {}).items():
            self[name] = function

    @staticmethod
    def from_expr(expr: BaseFunc, functions: Mapping[Any, BaseFunc] | None = None) -> IRModule:
        """Wrap a function, under its global symbol or else as `main`."""
        module = IRModule(functions)
        module[expr.get_attr("global_symbol", "main")] = expr
        return module

    def _entry(self, key: str | GlobalVar) -> tuple[GlobalVar, BaseFunc]:
        name = _name(key)
        if name not in self._entries:
            known = ", ".join(f"`{other}`" for other in self._entries) or "none"
            raise MissingNameError(f"the module has no function `{name}`; it has {known}")
        return self._entries[name]

    def __getitem__(self, key: str | GlobalVar) -> Any:
        return self._entry(key)[1]

    def get(self, key: str | GlobalVar) -> BaseFunc | None:
        return self._entries.get(_name(key), (None, None))[1]

    def __setitem__(self, key: str | GlobalVar, function: BaseFunc) -> None:
        name = _name(key)
        if not isinstance(function, BaseFunc):
            raise InvalidTypeError(f"`{name}` must be a function, not {type(function).__name__}")
        if isinstance(key, str):
            key = self._entries[name][0] if name in self._entries else GlobalVar(name)
        self._entries[name] = key, function

    def __delitem__(self, key: str | GlobalVar) -> None:
        del self._entries[self._entry(key)[0].name_hint]

    def __contains__(self, key: str | GlobalVar) -> bool:
        return _name(key) in self._entries

    @property
    def functions(self) -> dict[GlobalVar, BaseFunc]:
        """A snapshot, so that the module may change while this is being read."""
        return dict(self._entries.values())

    def functions_items(self) -> list[tuple[GlobalVar, BaseFunc]]:
        """List the functions by name."""
        return [self._entries[name] for name in sorted(self._entries)]

    def functions_of(self, kind: type[Kind]) -> dict[GlobalVar, Kind]:
        """Give a snapshot of the kernels alone, or of the Relax functions alone."""
        return {name: each for name, each in self._entries.values() if isinstance(each, kind)}

    def get_global_var(self, name: str) -> GlobalVar:
        return self._entry(name)[0]

    def get_global_vars(self) -> list[GlobalVar]:
        return [variable for variable, _ in self.functions_items()]

    def update(self, other: IRModule | Mapping[Any, BaseFunc]) -> None:
        for key, function in (other.functions if isinstance(other, IRModule) else other).items():
            self[key] = function

    def update_func(self, var: GlobalVar, func: BaseFunc) -> None:
        self[var] = func

    def clone(self) -> IRModule:
        copy = IRModule(attrs=self.attrs)
        copy._entries = dict(self._entries)
        return copy

    __copy__ = clone

    def get_attr(self, key: str, default: Any = None) -> Any:
        return self.attrs.get(key, default)

    def with_attr(self, key: str, value: Any) -> IRModule:
        return self.with_attrs({key: value})

    def with_attrs(self, entries: Mapping[str, Any]) -> IRModule:
        return IRModule(self.functions, self.attrs.updated(entries))

    def without_attr(self, key: str) -> IRModule:
        return IRModule(self.functions, self.attrs.without(key))


def _name(key: str | GlobalVar) -> str:
    if isinstance(key, GlobalVar):
        return key.name_hint
    if not isinstance(key, str):
        raise InvalidTypeError(f"a function is named by a string or a GlobalVar, not {key!r}")
    if not key:
        raise InvalidValueError("a function's name cannot be empty")
    return key

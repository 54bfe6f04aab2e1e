"""Python names for variables and buffers, whatever their own names are."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ...node import Symbol

__all__ = ["Names", "identifier"]


def identifier(hint: str, fallback: str = "v") -> str:
    """Give the nearest name that Python reads back unchanged."""
    name = unicodedata.normalize("NFKC", hint)
    if not name.isidentifier():
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        name = name if name.isidentifier() else fallback + name
    name = re.sub("^__+", "_", name)  # Python mangles these within a class.
    return f"{name}_" if keyword.iskeyword(name) else name


class Names:
    """No two symbols in scope share a name, so none hides another."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._ever_taken = set(self._taken)
        self._local: dict[Symbol, str] = {}
        self._free: dict[Symbol, str] = {}
        self._undo: list[tuple[Symbol, str, str | None]] = []
        self._suffixes: dict[str, int] = {}

    def get(self, symbol: Symbol) -> str | None:
        return self._local.get(symbol) or self._free.get(symbol)

    def is_local(self, symbol: Symbol) -> bool:
        return symbol in self._local

    @contextmanager
    def scope(self) -> Iterator[None]:
        mark, suffixes = len(self._undo), dict(self._suffixes)
        yield
        self._suffixes = suffixes
        while len(self._undo) > mark:
            symbol, name, previous = self._undo.pop()
            self._taken.discard(name)
            if previous is None:
                del self._local[symbol]
            else:
                self._local[symbol] = previous

    def fresh(self, hint: str, *, free: bool = False) -> str:
        """Take a name. One for a free symbol is declared at the top, so it was never used."""
        taken = self._ever_taken if free else self._taken
        name = base = identifier(hint)
        while name in taken:
            self._suffixes[base] = self._suffixes.get(base, 0) + 1
            name = f"{base}_{self._suffixes[base]}"
        self._taken.add(name)
        self._ever_taken.add(name)
        return name

    def define(self, symbol: Symbol, hint: str, *, free: bool = False) -> str:
        """Name a symbol until the scope ends, or for good if it is free."""
        return self.alias(symbol, self.fresh(hint, free=free), free=free)

    def alias(self, symbol: Symbol, text: str, *, free: bool = False) -> str:
        """Format a symbol as an expression, such as `A.data`."""
        if free:
            self._free[symbol] = text
        else:
            self._undo.append((symbol, text, self._local.get(symbol)))
            self._local[symbol] = text
        return text

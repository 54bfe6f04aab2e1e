"""The source of a module's Relax functions, and what it takes to run it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

__all__ = ["GraphSource"]


@dataclass(frozen=True)
class GraphSource:
    text: str
    """A whole Python module. It defines `entries`, the functions to call by their names."""
    constants: tuple[Any, ...]
    """Arrays. The interpreter, and a library of format 1, have other objects here too."""
    parameters: Mapping[str, tuple[str, ...]]
    """The names of each entry's parameters."""
    symbols: Mapping[str, str]
    """The entry that each `global_symbol` stands for."""
    native: str = ""
    """The source that Numba compiles, which `text` is given. Format 1 has none."""
    is_interpreted: bool = False

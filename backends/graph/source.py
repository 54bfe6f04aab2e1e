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
    """Arrays, and the formulas of scalars that are more than index arithmetic."""
    parameters: Mapping[str, tuple[str, ...]]
    """The names of each entry's parameters."""
    symbols: Mapping[str, str]
    """The entry that each `global_symbol` stands for."""
    is_interpreted: bool = False

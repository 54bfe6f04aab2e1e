"""The registered operators by their names in a script: `relax.nn.relu` is `R.nn.relu`."""

from __future__ import annotations

from difflib import get_close_matches
from functools import partial
from typing import Any

from ...providers import provided
from ...relax import call_operator

__all__ = ["member", "script_name"]


def script_name(operator: str) -> str:
    return operator.removeprefix("relax.")


class _Family:
    """A prefix that operators share, such as `R.nn`."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return member(f"{self._path}.{name}")

    def __repr__(self) -> str:
        return f"R.{self._path}"


def member(path: str, others: list[str] | None = None) -> Any:
    """Give the operator or the family that follows `R.`. An error may suggest one of `others`."""
    operators = provided("operators")
    for name in (f"relax.{path}", path):
        if name in operators:
            return partial(call_operator, name)
    known = list(map(script_name, operators))
    if any(name.startswith(f"{path}.") for name in known):
        return _Family(path)
    close = [name for name in known if name.endswith(f".{path}")]
    close = close or get_close_matches(path, [*known, *(others or ())], 1)
    advice = f"\nDid you mean `R.{close[0]}`?" if close else ""
    raise AttributeError(f"there is no `R.{path}`{advice}")

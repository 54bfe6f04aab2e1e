"""What a front end gives for a program whose IR depends on its inputs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from ...ir.expr import BaseFunc
from ...ir.module import IRModule
from .explanations import Explanation

__all__ = ["Examples", "Input", "Model"]


@dataclass(frozen=True)
class Input:
    """What a model declares of an input. The command line makes up an array from it."""

    name: str
    dtype: str | None = None
    """NumPy's name, if the model fixes it."""
    shape: Sequence[int | str | None] | None = None
    """An open size is its name, or None if it has none. The whole is None for an unknown rank."""


class Examples(NamedTuple):
    """The arguments of a typical call. Both are empty if the user gave none."""

    arguments: Sequence[Any] = ()
    keywords: Mapping[str, Any] = MappingProxyType({})
    made_up: Collection[str] = ()
    """The keywords whose values are random, and so must not become constants of the program."""


@dataclass(frozen=True)
class Model:
    specialize: Callable[[Examples], tuple[IRModule | BaseFunc, Sequence[Any]]]
    """Gives the IR for calls like the example, and the example as that IR's leading arguments."""
    inputs: Sequence[Input] = ()
    _: KW_ONLY
    optional_inputs: Sequence[Input] = ()
    outputs: Sequence[str] = ()
    """The names of the results."""
    invalidate: Callable[[], None] = lambda: None
    """Called after tuning, for an object that keeps compiled code of its own to drop it."""
    explain: Callable[[Examples], Explanation] | None = None
    """Makes the example's call, for a program that may be several kernels with Python between."""

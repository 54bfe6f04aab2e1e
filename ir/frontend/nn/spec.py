"""Which methods of a model to export, and with what arguments."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...error import InvalidTypeError, InvalidValueError

__all__ = ["Int", "MethodSpec", "ModuleSpec", "Tensor", "Tuple"]

_MODES = ("plain", "packed", "none")


@dataclass(frozen=True)
class Int:
    """A size. The method sees a variable, and a caller passes a shape of that one size."""


@dataclass(frozen=True)
class Tensor:
    """A tensor. A dimension that is a string is symbolic, and equal to others of its name."""

    shape: Sequence[Any]
    dtype: str


@dataclass(frozen=True)
class Tuple:
    """Several arguments as one. A plain tuple or list of specs means the same."""

    name: str
    elements: Sequence[Any]


def _argument(name: str, given: Any) -> Int | Tensor | Tuple:
    if given is int or given is Int:
        return Int()
    if isinstance(given, Int | Tensor):
        return given
    elements = given.elements if isinstance(given, Tuple) else given
    if not isinstance(elements, tuple | list):
        raise InvalidTypeError(f"the spec of `{name}` cannot be {given!r}\nUse `spec.Tensor`.")
    specs = (_argument(f"{name}_{place}", each) for place, each in enumerate(elements))
    return Tuple(name, type(elements)(specs))


@dataclass(frozen=True)
class MethodSpec:
    """A method and its arguments.

    The modes say how weights and effects are passed: one by one, packed in a tuple, or not at all.
    """

    method: Any
    arg_names: Sequence[str]
    arg_specs: Sequence[Any]
    param_mode: str = "plain"
    effect_mode: str = "plain"

    def __post_init__(self) -> None:
        for mode in (self.param_mode, self.effect_mode):
            if mode not in _MODES:
                raise InvalidValueError(f"a mode must be one of {_MODES}, not {mode!r}")

    @staticmethod
    def from_raw(spec: MethodSpec | Mapping[str, Any], method: Any) -> MethodSpec:
        """Read specs by argument name. The key `$` holds the modes."""
        if isinstance(spec, MethodSpec):
            return spec
        given = {name: each for name, each in spec.items() if name != "$"}
        try:
            names = [*inspect.signature(method).bind(**given).arguments]
        except TypeError as error:
            raise InvalidTypeError(f"the spec does not fit `{method.__name__}`: {error}") from None
        names = [name for name in dict.fromkeys((*names, *given)) if name in given]
        specs = [_argument(name, given[name]) for name in names]
        return MethodSpec(method, names, specs, **spec.get("$", {}))


@dataclass(frozen=True)
class ModuleSpec:
    module: Any
    method_names: Sequence[str]
    method_specs: Sequence[MethodSpec]

    @staticmethod
    def from_raw(spec: ModuleSpec | Mapping[str, Any], module: Any) -> ModuleSpec:
        """Read `{method: {argument: spec}}`."""
        if isinstance(spec, ModuleSpec):
            return spec
        for name in spec:
            if not callable(getattr(module, name, None)):
                raise InvalidValueError(f"`{type(module).__name__}` has no method `{name}`")
        methods = [MethodSpec.from_raw(each, getattr(module, name)) for name, each in spec.items()]
        return ModuleSpec(module, list(spec), methods)

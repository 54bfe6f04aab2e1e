"""From a real function to what stands for it in compiled code."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any, TypeVar

from ...registry.manager import plugin_manager
from ...registry.specs import NumpyFunctionSpec

__all__ = ["BUILT_IN", "followed", "implementation_of", "implements", "lazy", "refresh"]

Body = TypeVar("Body", bound=Callable[..., Any])

BUILT_IN: dict[str, Callable[..., Any]] = {}
_by_identity: dict[int, tuple[Any, Callable[..., Any]]] = {}
_basis: Any = None


def implements(*names: str) -> Callable[[Body], Body]:
    """Register a body under some full names. `numpy.ndarray.T` is an attribute's."""

    def register(body: Body) -> Body:
        assert BUILT_IN.keys().isdisjoint(names), names
        BUILT_IN.update(dict.fromkeys(names, body))
        return body

    return register


def followed(body: Body) -> Body:
    """Have the evaluator follow a body as it does a user's code, so that it may branch and loop."""
    body.is_followed = True  # type: ignore[attr-defined]
    return body


def lazy(body: Body) -> Body:
    """Use a body for constant arguments too. Otherwise Python makes such a call, once."""
    body.is_lazy = True  # type: ignore[attr-defined]
    return body


def refresh() -> None:
    """Find the functions that the plugins name, in the packages that have been imported."""
    global _basis, _by_identity
    specs = plugin_manager().contributions(NumpyFunctionSpec)
    packages = {name.partition(".")[0] for name in specs} & sys.modules.keys()
    if _basis is None or _basis[0] is not specs or _basis[1] != packages:
        found = {}
        for name, (spec, owner) in specs.items():
            # Each release of NumPy or Python lacks a few.
            with suppress(*[AttributeError] * owner.builtin):
                if name.partition(".")[0] in packages:
                    function = _resolved(name)
                    found[id(function)] = function, spec.implementation
        _basis, _by_identity = (specs, packages), found


def _resolved(name: str) -> Any:
    first, *rest = name.split(".")
    found: Any = sys.modules[first]
    for part in rest:  # `resolve_name` tries an import for each part, which is slow to fail.
        if (found := getattr(found, part, None)) is None:
            return resolve_name(name)
    return found


def implementation_of(function: Any) -> Callable[..., Any] | None:
    return _by_identity.get(id(function), (None, None))[1]

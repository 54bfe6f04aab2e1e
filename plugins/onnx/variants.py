"""The compiled forms of one model: the general one, and those for special shapes or values."""

from __future__ import annotations

import gc
import hashlib
import itertools
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...backends import build_native
from ...ir.frontend.limits import Limits, within
from ..driver.build_cache import Entry
from ..driver.building import lower
from ..driver.workers import compiling
from ..registry.specs import Phase
from .interface import Feed, Interface
from .model_source import ModelSource

__all__ = ["Request", "Variant", "Variants", "imported_variant", "variant_for"]

_MOST_VARIANTS = 32
_MOST_WEIGHT_BYTES = 2 << 30
_LARGE_WEIGHT_BYTES = 16 << 20

_Shapes = tuple[tuple[str, tuple[int, ...]], ...]
_Arrays = tuple[tuple[str, np.dtype[Any], tuple[int, ...], bytes], ...]


class Request(NamedTuple):
    """What a variant is special in."""

    overridden: _Shapes = ()
    """The initializers that become parameters."""
    fixed: _Arrays = ()
    """The inputs that become constants."""
    shapes: _Shapes | None = None
    answers: _Arrays = ()
    """The values that the model computes, and that decide a rank or an axis."""


@dataclass
class Variant:
    """What came of a request. Without a module, or with a need, a more special one must be made."""

    needed: str | None = None
    """What decides a rank or an axis: an input, or else the value that `module` computes."""
    limits: Limits | None = None
    parameters: tuple[str, ...] = ()
    module: Any = None
    last_used: int = 0
    is_for_values: bool = False


def variant_for(
    feed: Feed,
    interface: Interface,
    find: Callable[[Request], Variant],
    *,
    every_branch: bool = False,
) -> Variant:
    """Ask for ever more special variants, until one takes the feed."""
    shapes = {name: feed[name].shape for name in sorted(feed)}
    request = Request(tuple(each for each in shapes.items() if each[0] in interface.overridable))
    while True:
        variant = find(request)
        name, limits = variant.needed, variant.limits
        is_strict = every_branch or name is not None
        if name is not None and not limits:
            fixed = name, feed[name].dtype, shapes.pop(name), feed[name].tobytes()
            request = request._replace(fixed=(*request.fixed, fixed))
        elif not limits or (
            request.shapes is None and not within(limits, shapes, every_branch=is_strict)
        ):
            request = request._replace(shapes=tuple(shapes.items()), answers=())
        elif name is not None:
            value = np.asarray(variant.module["main"](*map(feed.get, variant.parameters)))
            answer = name, value.dtype, value.shape, value.tobytes()
            request = request._replace(answers=(*request.answers, answer))
        else:
            variant.is_for_values = bool(request.fixed or request.answers)
            return variant


def _arrays(packed: _Arrays) -> dict[str, Any]:
    return {name: np.frombuffer(data, dtype).reshape(shape) for name, dtype, shape, data in packed}


def imported_variant(source: ModelSource, request: Request) -> Variant:
    """Give a variant whose module is IR. One that only computes a needed value is compiled."""
    from .importer import NeedsShapes, NeedsValue, imported

    shapes, needed = dict(request.shapes or request.overridden), None
    try:
        module, limits = imported(
            source.parsed(), shapes, _arrays(request.fixed), _arrays(request.answers)
        )
    except NeedsValue as error:
        if error.probe is None:
            return Variant(needed=error.name)
        (module, limits), needed = error.probe, error.name
    except NeedsShapes:
        if request.shapes is not None:
            raise
        return Variant()
    parameters = tuple(each.name for each in module["main"].params)
    if needed is None:
        return Variant(None, limits, parameters, module)
    probe = build_native(lower(module, target="llvm", first=Phase.GRAPH))
    return Variant(needed, limits, parameters, probe)


def _weight_bytes(*variants: Variant) -> int:
    """Count once what they share."""
    constants = (each for v in variants if v.module for each in v.module.graph.constants)
    return sum({e.ctypes.data: e.nbytes for e in constants if isinstance(e, np.ndarray)}.values())


class Variants:
    """Built variants: from memory, which takes no lock, else from disk, else by compiling."""

    def __init__(self, source: ModelSource, on_eviction: Callable[[], None]) -> None:
        self._source, self._on_eviction = source, on_eviction
        self._kept: dict[Request, Variant] = {}
        self.clock = itertools.count()
        self._locks: dict[int, threading.Lock] = {}
        """By process, since a forked child may inherit one that is held."""

    def find(self, request: Request) -> Variant:
        if (variant := self._kept.get(request)) is None:
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                if (variant := self._kept.get(request)) is None:
                    self._keep(request, variant := self._built(request))
        variant.last_used = next(self.clock)
        return variant

    def _keep(self, request: Request, variant: Variant) -> None:
        """Make room among the special variants. The general one always stays."""
        older = sorted(self._kept.keys() - {Request()}, key=lambda key: -self._kept[key].last_used)
        self._kept[request] = variant
        while older and (
            len(self._kept) > _MOST_VARIANTS
            or _weight_bytes(*self._kept.values()) - _weight_bytes(variant) > _MOST_WEIGHT_BYTES
        ):
            del self._kept[older.pop()]
            self._on_eviction()

    @compiling()
    def _built(self, request: Request) -> Variant:
        special = hashlib.sha256(repr(request).encode()).hexdigest()
        entry = Entry(self._source.whole_digest, "a variant of an ONNX model", special)
        try:
            if note := entry.note():
                needed, limits, parameters = note
                module = entry.module() if limits else None
                if module is not None or not limits:
                    return Variant(needed, limits, tuple(parameters), module)
            entry.begin()
            variant = self._compiled(request)
            entry.keep(variant.module, [variant.needed, variant.limits, variant.parameters])
        finally:
            self._source.forget()
        if _weight_bytes(variant) > _LARGE_WEIGHT_BYTES:
            gc.collect()  # The passes leave cycles, which hold earlier forms of the weights.
        return variant

    def _compiled(self, request: Request) -> Variant:
        """This is `compile`, but for its own entry in the cache, which would be a second copy."""
        variant = imported_variant(self._source, request)
        self._source.forget()
        if variant.module is not None and variant.needed is None:
            variant.module = lower(variant.module, target="llvm", first=Phase.GRAPH)
            variant.module = build_native(variant.module)
        return variant

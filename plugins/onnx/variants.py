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
from ..build_cache import Entry
from ..driver import lower
from ..specs import Phase
from ..workers import compiling
from .interface import Feed, Interface
from .limits import Limits, within
from .model_source import ModelSource

__all__ = ["Request", "Variant", "Variants", "imported_variant", "variant_for"]

_MOST_VARIANTS = 32
_MOST_WEIGHT_BYTES = 2 << 30
_LARGE_WEIGHT_BYTES = 16 << 20

_Shapes = tuple[tuple[str, tuple[int, ...]], ...]


class Request(NamedTuple):
    """What a variant is special in."""

    overridden: _Shapes = ()
    """The initializers that become parameters."""
    fixed: tuple[tuple[str, np.dtype[Any], tuple[int, ...], bytes], ...] = ()
    """The inputs that become constants."""
    shapes: _Shapes | None = None


@dataclass
class Variant:
    """What came of a request. Without a module, a more special one must be made."""

    needed: str | None = None
    """The input whose contents decide a shape."""
    limits: Limits | None = None
    parameters: tuple[str, ...] = ()
    module: Any = None
    last_used: int = 0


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
        if (name := variant.needed) is not None:
            fixed = name, feed[name].dtype, shapes.pop(name), feed[name].tobytes()
            request = request._replace(fixed=(*request.fixed, fixed))
        elif variant.limits and (
            request.shapes is not None or within(variant.limits, shapes, every_branch=every_branch)
        ):
            return variant
        else:
            request = request._replace(shapes=tuple(shapes.items()))


def imported_variant(source: ModelSource, request: Request) -> Variant:
    """Give a variant whose module is IR."""
    from .importer import NeedsShapes, NeedsValue, imported

    fixed = {
        name: np.frombuffer(content, dtype).reshape(shape)
        for name, dtype, shape, content in request.fixed
    }
    try:
        module, limits = imported(
            source.parsed(), dict(request.shapes or request.overridden), fixed
        )
    except NeedsValue as error:
        return Variant(needed=error.name)
    except NeedsShapes:
        if request.shapes is not None:
            raise
        return Variant()
    return Variant(None, limits, tuple(each.name for each in module["main"].params), module)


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
        if variant.module is not None:
            variant.module = lower(variant.module, target="llvm", first=Phase.GRAPH)
            variant.module = build_native(variant.module)
        return variant

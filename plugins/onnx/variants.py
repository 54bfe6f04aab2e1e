"""The compiled variants of one model: the general one, and its specializations.

The general variant keeps open sizes symbolic. Where it does not hold for a feed, the assumptions
that broke are dropped. Where that fails too, or open sizes cannot be imported, the model is
specialized: to the inputs' shapes, to the value of an input, or to a value that it computes. To
learn such a value, a probe is compiled that computes only that.
"""

from __future__ import annotations

import gc
import hashlib
import itertools
import json
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...backends import Target
from ...backends.calling.random_keys import NEXT_KEY
from ...ir.error import InvalidValueError, TirjitError
from ...ir.frontend.limits import Limits, within
from ..driver.build_cache import cached
from ..driver.building import backend_for, lower
from ..driver.workers import compiling
from ..registry.specs import Phase
from .interface import Feed, Interface
from .model_source import ModelSource
from .relaxing import Relaxation, relaxed

__all__ = ["Request", "Variant", "Variants", "imported_variant", "variant_for"]

_MOST_VARIANTS = 32
_MOST_LIMITS = 1024
_MOST_RELAXATIONS = 8
"""Each step imports the model, so more would cost as much as compiling it for the shapes."""
_MOST_WEIGHT_BYTES = 2 << 30
_LARGE_WEIGHT_BYTES = 16 << 20
_UNKNOWN: Limits = {}

_Shapes = tuple[tuple[str, tuple[int, ...]], ...]
_Arrays = tuple[tuple[str, np.dtype[Any], tuple[int, ...], bytes], ...]


class Request(NamedTuple):
    """What a variant is specialized to."""

    overridden: _Shapes = ()
    """The initializers that become parameters."""
    fixed: _Arrays = ()
    """The inputs that become constants."""
    shapes: _Shapes | None = None
    answers: _Arrays = ()
    """The values that the model computes, and that decide a rank or an axis."""
    relaxation: Relaxation = Relaxation()


@dataclass
class Variant:
    """The result of a request. With no `module`, or with `needed`, it must be specialized more."""

    needed: str | None = None
    """The name of a value that decides a rank or an axis: an input, or the probe's result."""
    limits: Limits | None = None
    parameters: tuple[str, ...] = ()
    module: Any = None
    output_shapes: list[list[int | None] | None] | None = None
    """With None for an open size. They are given only if they rest on no assumption."""
    is_random: bool = False
    last_used: int = 0
    is_for_values: bool = False
    """It is specialized to values, so the shapes of a feed are not enough to select it."""

    def require_complete(self, advice: str) -> None:
        if self.module is None or self.needed:
            cause = "its inputs' shapes"
            if self.needed:
                cause = "a computed value" if self.module else f"the values in `{self.needed}`"
            raise InvalidValueError(f"the model is compiled for {cause}\n{advice}")


def variant_for(
    feed: Feed,
    interface: Interface,
    find: Callable[[Request], Variant],
    limits_of: Callable[[Request], Limits | None] | None = None,
    *,
    every_branch: bool = False,
) -> Variant:
    """Specialize step by step, until a variant is valid for the feed.

    `limits_of` gives a request's limits, if that can be done for less than `find` costs.
    """
    limits_of = limits_of or (lambda request: find(request).limits)
    steps = iter(range(_MOST_RELAXATIONS))

    def admitting(request: Request, limits: Limits | None, is_strict: bool) -> Request:
        while limits and next(steps, None) is not None:
            if not (step := relaxed(request.relaxation, limits, shapes, every_branch=is_strict)):
                break
            limits = limits_of(request := request._replace(relaxation=step))
            if limits and within(limits, shapes, every_branch=is_strict):
                return request
        return Request(request.overridden, request.fixed, tuple(shapes.items()))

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
            request = admitting(request._replace(answers=()), limits, is_strict)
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
    """Give a variant whose module is IR."""
    from .importer import NeedsShapes, NeedsValue, declared_type, imported

    shapes: dict[str, Any] = dict(request.shapes or request.overridden)
    needed, (sizes, refuted) = None, request.relaxation
    for (name, axis), size in sizes:
        if name not in shapes:
            value = next(each for each in source.parsed().graph.input if each.name == name)
            shapes[name] = declared_type(value)[0]
        shapes[name][axis] = size
    try:
        module, limits = imported(
            source.parsed(), shapes, _arrays(request.fixed), _arrays(request.answers), refuted
        )
    except NeedsValue as error:
        if error.probe is None:
            return Variant(needed=error.name)
        (module, limits), needed = error.probe, error.name
    except NeedsShapes:
        if request.shapes is not None:
            raise
        return Variant()
    except TirjitError:
        if not (sizes or refuted):
            raise
        return Variant()  # It may lie in a branch, which fixed shapes tell from a real fault.
    parameters = tuple(each.name for each in module["main"].params)
    is_certain = not (needed or limits["conditions"] or limits.get("in_branches"))
    output_shapes = _output_shapes(module) if is_certain else None
    return Variant(needed, limits, parameters, module, output_shapes, _is_random(module))


def _is_random(module: Any) -> bool:
    from ...ir.relax import ExternFunc
    from ...ir.traversal import find

    return any(each.global_symbol == NEXT_KEY for each in find(module["main"], ExternFunc))


def _output_shapes(module: Any) -> list[list[int | None] | None]:
    from ...ir.tir import IntImm

    result = module["main"].ret_struct_info
    shapes = (getattr(each, "sizes", None) for each in getattr(result, "fields", [result]))
    return [
        None if sizes is None else [int(n.value) if isinstance(n, IntImm) else None for n in sizes]
        for sizes in shapes
    ]


def _weight_bytes(*variants: Variant) -> int:
    """Add up the weights, counting shared ones once. Only an `Executable` shows its weights."""
    graphs = (getattr(each.module, "graph", None) for each in variants)
    constants = (each for graph in graphs for each in getattr(graph, "constants", ()))
    return sum({e.ctypes.data: e.nbytes for e in constants if isinstance(e, np.ndarray)}.values())


class Variants:
    """An LRU cache of built variants, in front of the build cache. A hit takes no lock."""

    def __init__(
        self, source: ModelSource, target: Target, on_eviction: Callable[[], None]
    ) -> None:
        self._source, self._on_eviction = source, on_eviction
        self._target, self._backend = target, backend_for(target)
        self._kept: dict[Request, Variant] = {}
        self._limits: dict[Request, Limits | None] = {}
        self.clock = itertools.count()
        self._locks: dict[int, threading.Lock] = {}
        """By process, since a forked child may inherit one that is held."""

    def find(self, request: Request) -> Variant:
        if (variant := self._kept.get(request)) is None:
            with self._lock():
                if (variant := self._kept.get(request)) is None:
                    self._keep(request, variant := self._built(request))
        variant.last_used = next(self.clock)
        return variant

    def limits(self, request: Request) -> Limits | None:
        """Give the limits that a variant would have, by importing the model but not building it."""
        if (limits := self._limits.get(request, _UNKNOWN)) is not _UNKNOWN:
            return limits
        with self._lock():
            try:
                limits = cached(
                    lambda: f"the limits of {self._key(request)}",
                    lambda: imported_variant(self._source, request).limits,
                    lambda made: json.dumps(made).encode(),
                    json.loads,
                )
            finally:
                self._source.forget()
            if len(self._limits) >= _MOST_LIMITS:
                self._limits.clear()
            self._limits[request] = limits
        return limits

    def _lock(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _key(self, request: Request) -> str:
        specialization = hashlib.sha256(repr(request).encode()).hexdigest()
        return f"the variant {specialization} of the ONNX model {self._source.whole_digest()}"

    def _keep(self, request: Request, variant: Variant) -> None:
        """Add a variant, and evict the least recently used. The general one is never evicted."""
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
        key, make = partial(self._key, request), partial(self._compiled, request)
        try:
            if self._backend.save:
                variant = cached(key, make, self._saved, self._loaded, self._target.export())
            else:
                variant = make()
        finally:
            self._source.forget()
        return variant

    def _compiled(self, request: Request) -> Variant:
        """Call the back end directly: `compile` would cache a second copy, keyed by the IR."""
        variant = imported_variant(self._source, request)
        self._source.forget()
        if variant.module is not None:
            if self._backend.lowered:
                variant.module = lower(variant.module, target=self._target, first=Phase.GRAPH)
            variant.module = self._backend.build(variant.module, self._target)
        if _weight_bytes(variant) > _LARGE_WEIGHT_BYTES:
            gc.collect()  # The passes leave reference cycles, which hold copies of the weights.
        return variant

    def _saved(self, variant: Variant) -> bytes:
        """Give a line of JSON, then what the back end saves of the module."""
        assert self._backend.save
        fields = variant.needed, variant.limits, variant.parameters, variant.output_shapes
        header = json.dumps([*fields, variant.is_random]).encode() + b"\n"
        return header if variant.module is None else header + self._backend.save(variant.module)

    def _loaded(self, data: bytes) -> Variant:
        assert self._backend.load
        header, _, module = data.partition(b"\n")
        needed, limits, parameters, output_shapes, is_random = json.loads(header)
        built = self._backend.load(module) if limits else None
        return Variant(needed, limits, tuple(parameters), built, output_shapes, is_random)

"""The state behind random operators. Their kernels are pure functions of a key and an index."""

import os
import random
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

__all__ = ["NEXT_KEY", "Streams", "call_with_streams", "next_key"]

NEXT_KEY = "tirjit.next_random_key"
"""The name under which programs call `next_key`."""

Streams = dict[tuple[int, int], random.Random]
"""A generator for each seeded operator, by its identifier and its seed."""

_OF_THE_PROCESS: Streams = {}
_streams: ContextVar[Streams] = ContextVar("streams", default=_OF_THE_PROCESS)


def next_key(request: Any, key: Any) -> None:
    """Write a new uint64. `request` starts with an identifier and a seed, or -1 for no seed."""
    identifier, seed = np.asarray(request)[:2].tolist()
    if seed < 0:  # With no state, forked processes cannot repeat each other.
        bits = int.from_bytes(os.urandom(8), "little")
    else:
        streams = _streams.get()
        if (identifier, seed) not in streams:
            streams.setdefault((identifier, seed), random.Random(seed))
        bits = streams[identifier, seed].getrandbits(64)
    np.asarray(key)[...] = np.uint64(bits)


def call_with_streams(streams: Streams, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a program whose seeded operators are to draw from these streams."""
    token = _streams.set(streams)
    try:
        return function(*arguments)
    finally:
        _streams.reset(token)

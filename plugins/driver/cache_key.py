"""The part of the build cache's key that covers everything but the program."""

import hashlib
import os
import sys
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ...backends.native.cpu import host_cpu
from ...ir.transform import PassContext
from ..registry.manager import plugin_manager
from ..registry.specs import ScheduleStoreSpec

__all__ = ["cache_key"]


class CacheKey(NamedTuple):
    digest: str
    last_change: float
    """The latest time at which a source file was written."""


def cache_key(*options: Any) -> CacheKey | None:
    """Digest the pass context, the CPU, stored schedules, the plugins' files and the options.

    None means that some of them cannot be digested, so neither the cache nor workers may be used.
    """
    context, sources = PassContext.current(), _active_sources()
    settings = (options, context.opt_level, context.config)
    if sources is None or context.instruments or not _is_plain(settings):
        return None
    cpu = host_cpu()  # With the target's options, this determines its `Machine`.
    facts = (
        (settings, context.required_pass, context.disabled_pass),
        {**vars(cpu), "features": sorted(cpu.features)},
        [store.digest() for store in plugin_manager().by_priority(ScheduleStoreSpec)],
        [(owner, each.digest) for owner, each in sources.items()],
        np.__version__,
    )
    digest = hashlib.sha256(repr(facts).encode()).hexdigest()
    return CacheKey(digest, max(each.last_change for each in sources.values()))


def _is_plain(value: Any) -> bool:
    """Tell whether a value is plain data, which its `repr` describes completely."""
    if isinstance(value, dict):
        return _is_plain(tuple(value.items()))
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)


def _active_sources() -> dict[str, CacheKey] | None:
    """Digest each plugin's top-level package. None if files do not determine what one does."""
    manager, found = plugin_manager(), {}
    for owner, plugin in manager.plugins().items():
        # A plugin that was registered by hand has no distribution, and may have any state.
        home = getattr(plugin, "__module__", None) or getattr(plugin, "__name__", "")
        package = sys.modules.get(home.partition(".")[0]) if owner.distribution else None
        roots = getattr(package, "__path__", None) or [getattr(package, "__file__", None)]
        if not (sources := _sources(tuple(roots))):
            return None
        found[f"{owner}, {home}"] = sources
    return None if manager.failures else found


@cache
def _sources(roots: tuple[str | None, ...]) -> CacheKey | None:
    digest, changes = hashlib.sha256(), []
    try:
        for root in filter(None, roots):
            for path in _files(root) if os.path.isdir(root) else [root]:
                with open(path, "rb", buffering=0) as file:
                    content = file.read()
                    changes.append(os.fstat(file.fileno()).st_mtime)
                digest.update(f"{path.removeprefix(root)!r} {len(content)}\n".encode() + content)
    except OSError:
        return None
    return CacheKey(digest.hexdigest(), max(changes)) if changes else None


def _files(folder: str) -> list[str]:
    found = []
    for entry in sorted(os.scandir(folder), key=attrgetter("name")):
        if entry.name.endswith((".py", ".so")):
            found.append(entry.path)
        elif entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir():
            found += _files(entry.path)
    return found

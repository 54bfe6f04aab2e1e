"""All that the pipeline depends on, apart from the program."""

import hashlib
import os
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...backends.native.cpu import host_cpu
from ...ir.transform import PassContext
from ..registry.manager import plugin_manager
from ..tuning.records import records_digest

__all__ = ["circumstances"]


class Circumstances(NamedTuple):
    digest: str
    last_change: float
    """The latest time at which a source file was written."""


def circumstances(*options: Any) -> Circumstances | None:
    """Digest the context, the CPU, the records, the plugins' files and some more plain values.

    None means that they cannot all be known, so the passes must run, and in this process.
    """
    context, sources = PassContext.current(), _active_sources()
    settings = (options, context.opt_level, context.config)
    if sources is None or context.instruments or not _is_plain(settings):
        return None
    cpu = host_cpu()
    facts = (
        (settings, context.required_pass, context.disabled_pass),
        {**vars(cpu), "features": sorted(cpu.features)},
        records_digest(),
        [each.digest for each in sources],
        np.__version__,
    )
    digest = hashlib.sha256(repr(facts).encode()).hexdigest()
    return Circumstances(digest, max(each.last_change for each in sources))


def _is_plain(value: Any) -> bool:
    """Tell whether `repr` says all there is to say of a value."""
    if isinstance(value, dict):
        return _is_plain(tuple(value.items()))
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)


def _active_sources() -> list[Circumstances] | None:
    """Digest the package of each plugin, tirjit's own included. None if one is more than files."""
    manager, found = plugin_manager(), []
    for owner, plugin in manager.plugins().items():
        # One that was registered by hand may have any state.
        home = getattr(plugin, "__module__", None) or getattr(plugin, "__name__", "")
        package = sys.modules.get(home.partition(".")[0]) if owner.distribution else None
        roots = getattr(package, "__path__", None) or [getattr(package, "__file__", None)]
        if not (sources := _sources(f"{owner}, {home}", tuple(roots))):
            return None
        found.append(sources)
    return None if manager.failures else found


@cache
def _sources(owner: str, roots: tuple[str | None, ...]) -> Circumstances | None:
    digest, changes = hashlib.sha256(owner.encode()), []
    try:
        for root in filter(None, roots):
            for path in _files(root) if os.path.isdir(root) else [root]:
                with open(path, "rb", buffering=0) as file:
                    content = file.read()
                    changes.append(os.fstat(file.fileno()).st_mtime)
                digest.update(f"{path.removeprefix(root)!r} {len(content)}\n".encode() + content)
    except OSError:
        return None
    return Circumstances(digest.hexdigest(), max(changes)) if changes else None


def _files(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".so")):
            yield entry.path
        elif entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir():
            yield from _files(entry.path)

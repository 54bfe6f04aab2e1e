"""The second level of the disk cache, which lets a build skip scheduling and lowering.

Its key holds all that the pipeline depends on. Where that cannot be known, it is not used.
"""

import hashlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..backends import Module, Target, build_native
from ..backends.native import cache as disk, host_cpu
from ..backends.stored import restored, stored
from ..ir.base import fingerprint
from ..ir.module import IRModule
from ..ir.providers import provided
from ..ir.tir import PrimFunc
from ..ir.transform import PassContext
from .manager import plugin_manager
from .tuning.records import records_digest

__all__ = ["build_through_cache"]


class _Sources(NamedTuple):
    digest: str
    last_change: float


def build_through_cache(
    module: IRModule, target: Target, options: tuple[Any, ...], lower: Callable[[], IRModule]
) -> Module:
    """Build `lower()` natively. `options` are the plain values that it depends on besides."""
    is_kernels = all(isinstance(each, PrimFunc) for each in module.functions.values())
    sources = _active_sources() if is_kernels else None
    context = PassContext.current()
    settings = (options, target.kind.name, dict(target.attrs), context.opt_level, context.config)
    if sources is None or context.instruments or not _is_plain(settings):
        return build_native(lower(), target)
    cpu = host_cpu()
    facts = (
        fingerprint(module, labels=True),
        (settings, context.required_pass, context.disabled_pass),
        {**vars(cpu), "features": sorted(cpu.features)},
        records_digest(),
        [each.digest for each in sources],
        np.__version__,
    )
    key = disk.key_of(repr(facts), ["pipeline"])
    if content := disk.read(key):
        return restored(content, module)
    warned = _Warnings.watch()
    lowered = lower()
    # A hit would lose a warning. And a file that has changed may not be the code that has run.
    is_repeatable = _Warnings.count == warned and all(
        each.last_change < provided("import_time") for each in sources
    )
    built = build_native(lowered, target)
    if is_repeatable and (content := stored(built, module, lowered)):
        disk.write(key, content)
    return built


def _is_plain(value: Any) -> bool:
    """Tell whether `repr` says all there is to say of a value."""
    if isinstance(value, dict):
        return _is_plain(tuple(value.items()))
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)


def _active_sources() -> list[_Sources] | None:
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
def _sources(owner: str, roots: tuple[str | None, ...]) -> _Sources | None:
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
    return _Sources(digest.hexdigest(), max(changes)) if changes else None


def _files(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".so")):
            yield entry.path
        elif entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir():
            yield from _files(entry.path)


class _Counting(type):
    count = 0

    def __subclasscheck__(cls, category: type) -> bool:
        _Counting.count += 1
        return False


class _Warnings(Warning, metaclass=_Counting):
    """A category that counts each warning that is tested against it, and matches none.

    Unlike `catch_warnings`, that is safe among threads, and changes the fate of no warning.
    """

    @classmethod
    def watch(cls) -> int:
        """Come before the other filters, and give the count so far."""
        warnings.simplefilter("default", cls)
        return cls.count

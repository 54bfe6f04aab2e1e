"""The second level of the disk cache, which lets a build skip all its passes.

Its key holds all that the pipeline depends on. Where that cannot be known, it is not used.
"""

import json
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...backends import Module
from ...backends.library import read_module, write_module
from ...backends.native import cache as disk
from ...ir.error import InvalidValueError
from ...ir.providers import provided
from .cache_key import circumstances

__all__ = ["Entry"]


class Entry:
    """The place in the cache for one build, and for a note about it."""

    def __init__(self, program: Callable[[], str], *options: Any) -> None:
        """`program` gives a digest, which may take long. `options` are plain values."""
        known = circumstances(*options)
        self._key = known and f"{program()} {known.digest}"
        # A file that has changed may not be the code that runs.
        self._is_writable = known and known.last_change < provided("import_time")
        self._warned = 0

    def module(self) -> Module | None:
        if self._key and (file := disk.opened(key := disk.key_of(self._key, ["module"]))):
            with file, suppress(OSError, InvalidValueError):
                if file.read(len(key)) == key.encode():
                    return read_module(file)
        return None

    def note(self) -> Any:
        content = self._key and disk.read(disk.key_of(self._key, ["note"]))
        return json.loads(content) if content else None

    def begin(self) -> None:
        """Call this before the work. A hit would lose a warning, so none may be given from now."""
        self._warned = _Warnings.watch()

    def keep(self, module: Module | None = None, note: Any = None) -> None:
        if not (self._key and self._is_writable and _Warnings.count == self._warned):
            return
        if module is not None:
            key = disk.key_of(self._key, ["module"])
            with suppress(OSError, InvalidValueError), disk.writing(key) as file:
                file.write(key.encode())
                write_module(module, file)
        if note is not None:
            disk.write(disk.key_of(self._key, ["note"]), json.dumps(note).encode())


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

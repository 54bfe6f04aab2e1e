"""The build cache: whole builds on disk, so that a hit runs no pass.

It shares its folder with the cache of machine code, which is keyed by generated source.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from ...ir import services
from ...ir.error import InvalidValueError

__all__ = ["cached"]

Result = TypeVar("Result")


def cached(
    key: Callable[[], str],
    make: Callable[[], Result],
    save: Callable[[Result], bytes],
    load: Callable[[bytes], Result],
    *options: object,
) -> Result:
    """Load a result from the cache, or else make it and save it.

    `key` identifies the program, and is not called if the cache cannot be used. `options` are plain
    data. All else that a build depends on is added to the key here. `save` and `load` may raise
    `OSError` or `InvalidValueError`, to skip the entry.
    """
    from ...backends.native import cache as disk  # Importing `hookimpl` must not import Numba.
    from .cache_key import cache_key

    if (environment := cache_key(*options)) is None:
        return make()
    entry = disk.key_of(f"{key()} {environment.digest}", ["build"])
    if (data := disk.read(entry)) is not None:
        with suppress(OSError, InvalidValueError):
            return load(data)
    with _noting_warnings() as warned:
        result = make()
    # A hit would not repeat a warning. And if a source file changed after the import, the key
    # describes other code than the code that ran.
    if not warned and environment.last_change < services.IMPORT_TIME:
        with suppress(OSError, InvalidValueError):
            disk.write(entry, save(result))
    return result


@contextmanager
def _noting_warnings() -> Iterator[list[type]]:
    """List the category of each warning that is issued inside the block, even an ignored one.

    `catch_warnings` is not thread-safe, and changes how warnings are shown. So for the length of
    the block, the first filter has a category that records each `issubclass` test and fails it.
    """
    seen: list[type] = []

    class Recorder(type):
        def __subclasscheck__(cls, category: type) -> bool:
            seen.append(category)
            return False

    class NeverIssued(Warning, metaclass=Recorder):
        pass

    warnings.simplefilter("default", NeverIssued)
    original = warnings.filters
    try:
        yield seen
    finally:
        # Another thread's `catch_warnings` may have swapped in a copy of the list.
        for filters in (original, warnings.filters):
            with suppress(ValueError):
                filters.remove(("default", None, NeverIssued, None, 0))  # type: ignore[attr-defined]

"""A folder of compiled things, in one file for each key, and of limited size.

`write` makes a file of a line that names the format, a SHA-256 of the key and the code, and the
code. What is missing, damaged or cannot be written is only compiled again, which is no error.

The folder may hold files of the user's, even ones named by a SHA-256. A file is ours to delete only
if it starts with that line, or with its own name, as one made through `writing` must.
"""

import errno
import hashlib
import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import platformdirs

from ..files import remove_abandoned_drafts, replacing, user_folder
from .cpu import machine_description

__all__ = [
    "cache_folder",
    "entries",
    "key_of",
    "note_use",
    "opened",
    "read",
    "require_room",
    "write",
    "writing",
]

SIZE_LIMIT = 4 << 30
"""In bytes. Beyond it, the files that were used longest ago are deleted."""

_KEPT_SHARE = 0.75
_LARGE_BYTES = 16 << 20
"""Other processes write too, so after an entry this large the files are counted again."""
_FORMAT = b"tirjit object 1\n"
_HEADER_BYTES = len(_FORMAT) + hashlib.sha256().digest_size
_KEY = re.compile("[0-9a-f]{64}")

_sizes: dict[Path, int] = {}
"""The bytes in each folder, as far as this process knows."""


def cache_folder() -> Path:
    root = user_folder("TIRJIT_CACHE_DIR", lambda: platformdirs.user_cache_path("tirjit"))
    return root / "objects"


@cache
def _toolchain() -> bytes:
    """Hash everything but the source that determines the machine code."""
    import llvmlite
    import numba

    versions = (sys.version_info[:2], numba.__version__, llvmlite.__version__)
    digest = hashlib.sha256(repr((versions, machine_description())).encode())
    here = Path(__file__).resolve().parent
    paths = [*here.glob("language/*.py"), *here.parent.glob("numerics/**/*.py")]
    for path in sorted(
        [*paths, *(here / f"{name}.py" for name in ("frontend", "compiler", "cpu"))]
    ):
        digest.update(path.read_bytes())
    return digest.digest()


def key_of(text: str, symbols: Sequence[str]) -> str:
    return hashlib.sha256(_toolchain() + f"{list(symbols)}\n{text}".encode()).hexdigest()


def _header(key: str, code: bytes) -> bytes:
    return _FORMAT + hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """Tell whether only this user can have written a file, which we are about to execute."""
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def opened(key: str) -> BinaryIO | None:
    """Give an entry's file, for the caller to check and to close."""
    try:
        file = (cache_folder() / key).open("rb")
    except OSError:
        return None
    if not _is_private(os.fstat(file.fileno())):
        file.close()
        return None
    with suppress(OSError):
        os.utime(file.fileno())
    return file


def note_use(key: str) -> None:
    """Put an entry last in line for eviction."""
    with suppress(OSError):
        os.utime(cache_folder() / key)


def require_room(size: int) -> None:
    """Refuse an entry so large that storing it would evict all the others."""
    if size > SIZE_LIMIT * _KEPT_SHARE:
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))


@contextmanager
def writing(key: str) -> Iterator[BinaryIO]:
    """Give the file of a new entry, and make room for it afterwards. It may raise `OSError`."""
    folder = cache_folder()
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    with replacing(folder / key, 0o600) as file:
        yield file
        require_room(size := file.tell())
    # Scanning the folder is slow, so it is done once, then only if it may be full.
    _sizes[folder] = _sizes.get(folder, SIZE_LIMIT) + size
    if _sizes[folder] > SIZE_LIMIT or size > _LARGE_BYTES:
        _sizes[folder] = _evict(folder)


def read(key: str) -> bytes | None:
    if file := opened(key):
        with file, suppress(OSError):
            header, code = file.read(_HEADER_BYTES), file.read()
            return code if header == _header(key, code) else None
    return None


def write(key: str, code: bytes) -> None:
    with suppress(OSError), writing(key) as file:
        file.write(_header(key, code) + code)


class Entry(NamedTuple):
    last_use: int
    size: int
    path: str


def entries(folder: Path) -> list[Entry]:
    """List the files that tirjit wrote, from the one used longest ago."""
    return sorted(filter(_is_ours, _named_like_entries(folder)))


def _named_like_entries(folder: Path) -> list[Entry]:
    found = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as files:
        for file in files:
            with suppress(OSError):  # Another process may be making room.
                if _KEY.fullmatch(file.name) and file.is_file(follow_symlinks=False):
                    found.append(Entry(file.stat().st_mtime_ns, file.stat().st_size, file.path))
    return found


def _is_ours(entry: Entry) -> bool:
    key = os.path.basename(entry.path).encode()
    with suppress(OSError), open(entry.path, "rb", buffering=0) as file:
        return file.read(len(key)).startswith((_FORMAT, key))
    return False


def _evict(folder: Path) -> int:
    """Make room if the folder is too full, and give the bytes that are left in it."""
    remove_abandoned_drafts(folder)
    if (at_most := sum(entry.size for entry in _named_like_entries(folder))) <= SIZE_LIMIT:
        return at_most  # Within the limit even if every file is ours, so none is opened.
    ours = entries(folder)
    total = sum(entry.size for entry in ours)
    goal = total if total <= SIZE_LIMIT else SIZE_LIMIT * _KEPT_SHARE
    for entry in ours:
        if total <= goal:
            break
        with suppress(OSError):
            os.unlink(entry.path)
        total -= entry.size
    return total

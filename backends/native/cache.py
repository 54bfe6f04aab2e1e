"""Object code on disk, in one file for each source.

A file is a line that names the format, a SHA-256 of the key and the code, and the code. What is
missing, damaged or cannot be written is only compiled again, so no fault here is an error.
"""

import hashlib
import os
import stat
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from .cpu import machine_description

__all__ = ["cache_folder", "key_of", "read", "write"]

SIZE_LIMIT = 1 << 30
"""In bytes. Beyond it, the files that were used longest ago are deleted."""

_FORMAT = b"tirjit object 1\n"
_HEADER_BYTES = len(_FORMAT) + hashlib.sha256().digest_size

_sizes: dict[Path, int] = {}
"""The bytes in each folder, as far as this process knows."""


def cache_folder() -> Path:
    root = os.environ.get("TIRJIT_CACHE_DIR") or platformdirs.user_cache_dir("tirjit")
    return Path(os.path.expanduser(root), "objects")


@cache
def _toolchain() -> bytes:
    """Digest all that decides the machine code, apart from the source."""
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


def key_of(text: str, entries: Sequence[str]) -> str:
    return hashlib.sha256(_toolchain() + f"{list(entries)}\n{text}".encode()).hexdigest()


def _header(key: str, code: bytes) -> bytes:
    return _FORMAT + hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """Tell whether only this user can have written a file, which we are about to execute."""
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def read(key: str) -> bytes | None:
    path = cache_folder() / key
    try:
        with path.open("rb") as file:
            content = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    code = content[_HEADER_BYTES:]
    if content[:_HEADER_BYTES] != _header(key, code):
        return None
    with suppress(OSError):
        os.utime(path)
    return code


def write(key: str, code: bytes) -> None:
    folder = cache_folder()
    with suppress(OSError):
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(dir=folder, suffix=".partial")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_header(key, code) + code)
            os.replace(temporary, folder / key)
        except BaseException:
            os.unlink(temporary)
            raise
        # Counting the files takes long, so a process does it once, and then only when in need.
        _sizes[folder] = _sizes.get(folder, SIZE_LIMIT) + _HEADER_BYTES + len(code)
        if _sizes[folder] > SIZE_LIMIT:
            _sizes[folder] = _evict(folder)


def _evict(folder: Path) -> int:
    """Make room if the folder is too full, and give the bytes that are left in it."""
    files = []
    for entry in os.scandir(folder):
        with suppress(OSError):
            files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    total = sum(size for _, size, _ in files)
    goal = total if total <= SIZE_LIMIT else SIZE_LIMIT * 3 // 4
    for _, size, path in sorted(files):
        if total <= goal:
            break
        with suppress(OSError):
            os.unlink(path)
        total -= size
    return total

"""Tuning results, in a folder of JSON files.

A file appears whole and is never changed or deleted, so writers need no lock, and a fault in one
file costs no other. `trials/` remembers measurements. Builds read only `best/`.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import secrets
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import platformdirs

from ...backends.files import NO_FOLDER, replacing_durably, user_folder
from ...backends.native.cpu import host_cpu
from ...ir.base import fingerprint
from ...ir.error import InvalidValueError, TirjitError
from ...ir.tir import PrimFunc

__all__ = ["Record", "RecordWarning", "Records", "machine", "records_digest", "structure_of"]

_FORMAT = "tirjit.tuning"
_VERSION = 1

_entered: ContextVar[tuple[Records, ...]] = ContextVar("entered_records", default=())


class RecordWarning(UserWarning):
    """A tuning record that cannot be used, and is skipped."""


@dataclass(frozen=True)
class Record:
    """One schedule of a kernel, and how it did."""

    program: str
    """The structure of the scheduled kernel."""
    origin: str
    """`default`, `rules` or `sampled`."""
    trace: dict[str, Any]
    """As `traces.portable` gives it."""
    sizes: list[int]
    """The values that the symbolic sizes had."""
    seconds: float | None = None
    ratio: float | None = None
    """Its time over the default schedule's, which was measured in turns with it."""
    error: str | None = None


def structure_of(kernel: PrimFunc) -> str:
    """Digest a kernel without its names and attributes."""
    return fingerprint(kernel.replace(attrs={}))[:32]


def machine() -> dict[str, Any]:
    cpu = host_cpu()
    return {"cpu": cpu.name, "features": sorted(cpu.features), "threads": cpu.threads}


def _key(kernel: PrimFunc) -> str:
    return hashlib.sha256(json.dumps([structure_of(kernel), machine()]).encode()).hexdigest()[:32]


def _default_folder() -> Path:
    return platformdirs.user_data_path("tirjit") / "records"


class Records:
    """A folder of records. Inside `with records:`, builds and the tuner use this one."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(os.path.abspath(os.path.expanduser(folder)))

    @staticmethod
    def current() -> Records:
        if entered := _entered.get():
            return entered[-1]
        return Records(user_folder("TIRJIT_RECORDS_DIR", _default_folder))

    def __enter__(self) -> Records:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.folder)!r})"

    def best(self, kernel: PrimFunc) -> Record | None:
        """Give the latest readable record of a kernel's best schedule."""
        paths = _files(self.folder / "best")
        key = _key(kernel) if paths else ""
        return next(_readable([path for path in paths[::-1] if path.name.startswith(key)]), None)

    def trials(self, kernel: PrimFunc) -> list[Record]:
        return list(_readable(_files(self.folder / "trials" / _key(kernel))))

    def add_best(self, kernel: PrimFunc, record: Record) -> None:
        # These files are numbered, not dated, since a clock may be set back.
        folder, key = self.folder / "best", _key(kernel)
        found = (re.match(rf"{key}-([0-9]+)", path.name) for path in _files(folder))
        latest = max((int(each[1]) for each in found if each), default=0)
        _write(folder, f"{key}-{latest + 1:06}", kernel, record)

    def add_trial(self, kernel: PrimFunc, record: Record) -> None:
        _write(self.folder / "trials" / _key(kernel), str(time.time_ns()), kernel, record)


def records_digest() -> str:
    """Digest the names, sizes and times of the records that builds read, for the cache key."""
    marks = []
    for path in _files(Records.current().folder / "best"):
        with suppress(OSError):
            status = path.stat()
            marks.append((path.name, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(repr(marks).encode()).hexdigest() if marks else ""


def _files(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if name.endswith(".json")]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        message = f"the tuning records in {folder} cannot be read: {error.strerror}"
        warnings.warn(message, RecordWarning, stacklevel=2)
        return []


def _write(folder: Path, stem: str, kernel: PrimFunc, record: Record) -> None:
    header = {"format": _FORMAT, "version": _VERSION, "kernel": structure_of(kernel), **machine()}
    fields = asdict(record) | {"error": record.error and _shareable(record.error)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with replacing_durably(folder / f"{stem}-{secrets.token_hex(4)}.json") as file:
            file.write(json.dumps(header | fields).encode() + b"\n")
    except OSError as error:
        homeless = folder.is_relative_to(NO_FOLDER)
        cause = ": there is no home folder" if homeless else f" in {folder}: {error.strerror}"
        raise TirjitError(
            f"cannot write a tuning record{cause}\n"
            "Choose another folder with `work_dir` or TIRJIT_RECORDS_DIR."
        ) from None


def _shareable(error: str) -> str:
    """Strip an error of private detail: later lines, which quote source, and folder names."""
    return re.sub(r"""(?<![^\s'"`(])/[^\s/][^:'"`]*/""", "", error.partition("\n")[0])


def _readable(paths: list[Path]) -> Iterator[Record]:
    for path in paths:
        try:
            yield _parsed(json.loads(path.read_bytes()))
        except (OSError, ValueError, RecursionError) as error:
            cause = error if isinstance(error, TirjitError) else f"it is damaged ({error})"
            message = f"the tuning record {path} is passed over: {cause}"
            warnings.warn(message, RecordWarning, stacklevel=2)


def _parsed(data: Any) -> Record:
    if not isinstance(data, dict) or data.get("format") != _FORMAT:
        raise InvalidValueError(f'it is damaged (it lacks "format": "{_FORMAT}")')
    if data.get("version") != _VERSION:
        raise InvalidValueError(
            f"it has format version {data.get('version')!r}, but this tirjit reads version "
            f"{_VERSION}\nTune again, or use the tirjit that wrote it."
        )
    match data:
        case {
            "program": str(program),
            "origin": str(origin),
            "trace": dict(trace),
            "sizes": list(sizes),
            "seconds": float() | None as seconds,
            "ratio": float() | None as ratio,
            "error": str() | None as error,
        } if error or (ratio is not None and ratio > 0):
            return Record(program, origin, trace, sizes, seconds, ratio, error)
    raise InvalidValueError("it is damaged (a field is missing, or is of the wrong kind)")

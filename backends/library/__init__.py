"""The one way to store a build, for `export_library` and for the cache.

`manifest` describes a module as plain data, with its IR in the words of `terms`, and `container`
puts that in a file with the arrays. Every later release must read what these write, so a change
that an earlier reader would misread needs a new `container.VERSION`.
"""

import os
from pathlib import Path
from typing import BinaryIO

from ...ir.error import InvalidValueError
from ..files import replacing_durably
from ..module import Module
from .container import DamagedError, pack, unpack
from .manifest import described, restored

__all__ = ["export_library", "load_module", "read_module", "write_module"]


def write_module(built: Module, file: BinaryIO) -> None:
    """Store a module for this user, whose errors go on naming whole paths."""
    pack(file, *described(built, shared=False))


def read_module(file: BinaryIO) -> Module:
    """Make a module again. Its machine code comes from the object cache, or is compiled."""
    return restored(*unpack(file))


def export_library(built: Module, path: str | os.PathLike[str]) -> None:
    try:
        with replacing_durably(Path(path)) as file:
            pack(file, *described(built, shared=True))
    except OSError as error:
        raise InvalidValueError(f"cannot write the library {path}: {error.strerror}") from error


def load_module(path: str | os.PathLike[str], fmt: str = "") -> Module:
    """Load what `export_library` wrote. It is code: trust it as you would a Python file."""
    try:
        with open(path, "rb") as file:
            return read_module(file)
    except OSError as error:
        raise InvalidValueError(f"cannot read the library {path}: {error.strerror}") from error
    except DamagedError as error:
        raise InvalidValueError(f"cannot load {path}: {error}") from error

"""The one way to store a build, for `export_library`, for the cache and for `pickle`.

`manifest` describes a module as plain data, with its IR in the words of `terms`, and `container`
puts that in a file with the arrays. Every later release must read what these write, so a change
that an earlier reader would misread needs a new `container.VERSION`.
"""

import os
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ...ir.dtype import DataType
from ...ir.error import InvalidValueError
from ...ir.threads import in_threads
from ..files import replacing_durably
from ..module import Module
from ..native.cache import require_room
from ..weights import Weights, weights_of
from .container import DamagedError, pack, unpack
from .manifest import described, restored, unpickled

__all__ = ["export_library", "load_module", "module_bytes", "module_from_bytes", "reduced"]


def module_bytes(built: Module) -> bytes:
    """Serialize a module for this user's cache, where its errors go on naming whole paths.

    Large arrays become entries of their own, which the result only names.
    """
    manifest, arrays = described(built, shared=False)
    homes = list(map(weights_of, arrays))
    distinct = dict.fromkeys(filter(None, homes))
    require_room(sum(each.size for each in distinct))
    in_threads(Weights.store, list(distinct))
    manifest["weights"] = [
        weights and [weights.key, weights.size, weights.checksum, array.shape, array.dtype.name]
        for array, weights in zip(arrays, homes, strict=True)
    ]
    small = [each for each, home in zip(arrays, homes, strict=True) if not home]
    pack(file := BytesIO(), manifest, small)
    return file.getvalue()


def module_from_bytes(data: bytes) -> Module:
    """The inverse of `module_bytes`. Its machine code is cached too, or is compiled."""
    manifest, small = unpack(BytesIO(data))
    rest = iter(small)
    arrays = [_stored_array(*each) if each else next(rest) for each in manifest["weights"]]
    return restored(manifest, arrays)


def _stored_array(key: str, size: int, checksum: int, shape: list[int], dtype: str) -> NDArray[Any]:
    if (weights := Weights.stored(key, size, checksum)) is None:
        raise DamagedError("some of its weights are missing or damaged")
    return weights.array(shape, DataType(dtype).numpy)


def reduced(built: Module, kernels: Mapping[str, Any]) -> tuple[Any, ...]:
    """Give the result of `__reduce__` for an executable, or for the kernel named "main"."""
    return unpickled, described(built, shared=False, kernels=kernels)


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
            return restored(*unpack(file))
    except OSError as error:
        raise InvalidValueError(f"cannot read the library {path}: {error.strerror}") from error
    except DamagedError as error:
        raise InvalidValueError(f"cannot load {path}: {error}") from error

"""A model's bytes: identified by their digest, and parsed only when something must be compiled."""

from __future__ import annotations

import hashlib
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...ir.error import InvalidTypeError, InvalidValueError
from ..driver.workers import start_ahead
from .detection import is_model_proto
from .external_data import external_file
from .file_digests import file_digest

__all__ = ["ModelSource"]

_BYTES_PER_OPERATOR = 64 << 10
"""To guess at the size of a graph that has not been read. Most models have larger weights."""


class ModelSource:
    """A file is kept open, so it can be read again after it has been deleted or renamed."""

    def __init__(self, model: Any, fixed_sizes: Mapping[tuple[str, str], int] = {}) -> None:
        """`fixed_sizes` replace open ones, each where a field of the dimension holds some text."""
        self._fixed_sizes = fixed_sizes
        self.locations: Sequence[str] = ()
        """The files of external data, from the model's folder. `parsed` finds them."""
        self._path, self._content = None, b""
        self._external: str | None = None
        self._parsed: Any = None
        if isinstance(model, str | os.PathLike):
            self._path = Path(model).absolute()
            with _reading(), open(model, "rb") as file:
                self._content_digest = file_digest(file)
                self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor)
            return
        if isinstance(model, bytes | bytearray | memoryview):
            self._content = bytes(model)
        elif is_model_proto(model):
            self._content = model.SerializeToString()  # Its owner may go on to change it.
        else:
            raise InvalidTypeError(
                f"expected a path, bytes or a ModelProto, not {type(model).__name__}"
            )
        self._content_digest = hashlib.sha256(self._content).hexdigest()

    @property
    def digest(self) -> str:
        """Of the model as `parsed` gives it, without the external data."""
        return self._content_digest + "".join(map(repr, sorted(self._fixed_sizes.items())))

    @property
    def size(self) -> int:
        """In bytes, without the external data."""
        return os.fstat(self._descriptor).st_size if self._path else len(self._content)

    def whole_digest(self) -> str:
        """Digest the model and its external data. The data is hashed once, at the first call."""
        if self._external is None:
            self._external = self._external_digest()
        return self.digest + self._external

    def _external_digest(self) -> str:
        digests = []
        for location in self.locations:
            with _reading(), open(external_file(self._path, location), "rb") as file:
                digests.append(file_digest(file))
        return "".join(digests)

    def parsed(self) -> Any:
        """Give the model as the importer takes it. It stays in memory until `forget`."""
        if self._parsed is None:
            start_ahead(self.size // _BYTES_PER_OPERATOR)  # `import onnx` alone takes as long.
            self._parsed = self._read()
            _fix_sizes(self._parsed.graph, self._fixed_sizes)
        return self._parsed

    def forget(self) -> None:
        self._parsed = None

    def portable(self) -> bytes:
        """Give the model with its external data, for a process that may not see its files."""
        if not self.locations:
            return self._bytes()
        from google.protobuf.message import EncodeError

        try:
            return bytes(self._read().SerializeToString())
        except EncodeError as error:
            raise InvalidValueError(
                f"{self._path} is too large to pickle with its data\nSend its path instead."
            ) from error

    def _bytes(self) -> bytes:
        if not self._path:
            return self._content
        content = os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)
        self._require(hashlib.sha256(content).hexdigest() == self._content_digest)
        return content

    def _read(self) -> Any:
        from .importer import loaded

        content = self._bytes()
        self.locations = _locations(content)
        if not (self.locations and self._path):
            return loaded(content)
        model = loaded(self._path)
        with _reading():
            self._require(self._path.read_bytes() == content)
        self._require(self._external is None or self._external == self._external_digest())
        return model

    def _require(self, is_unchanged: bool) -> None:
        if not is_unchanged:
            raise InvalidValueError(
                f"{self._path} or its data has changed, and is needed again\nOpen a new session."
            )


def _fix_sizes(graph: Any, fixed_sizes: Mapping[tuple[str, str], int]) -> None:
    for (field, text), size in fixed_sizes.items():
        for value in (*graph.input, *graph.output):
            for each in value.type.tensor_type.shape.dim:
                is_open = not each.HasField("dim_value") or each.dim_value < 0
                if is_open and text and getattr(each, field) == text:
                    each.dim_value = size


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidValueError(f"cannot read {error.filename}: {error.strerror}") from error


def _locations(content: bytes) -> list[str]:
    if b"location" not in content or not find_spec("onnx"):  # Only this key can name a file.
        return []
    import onnx
    from google.protobuf.message import DecodeError

    from .reading import tensors_in

    try:
        tensors = tensors_in(onnx.ModelProto.FromString(content))
    except DecodeError:
        return []  # The importer reports the error.
    entries = (each for t in tensors if t.data_location == t.EXTERNAL for each in t.external_data)
    return sorted({each.value for each in entries if each.key == "location"})

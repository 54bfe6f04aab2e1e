"""Reading a model and its tensors. A model is data from outside, so nothing in it is trusted."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ...ir import relax
from ...ir.dtype import SCALAR_NAMES, DataType
from ...ir.error import InvalidTypeError, InvalidValueError, MissingNameError
from ...ir.relax.expr import ConstantData
from .external_data import external_file

__all__ = [
    "array_of",
    "constant_of",
    "element_type",
    "nodes_in",
    "numpy_type",
    "read_model",
    "subgraphs",
    "tensors_in",
]

_MAX_DENSE_ELEMENTS = 1 << 31


def read_model(source: Any) -> Any:
    """Give a model from a path, bytes or a `ModelProto`, with its external data read in."""
    if find_spec("onnx") is None:
        raise MissingNameError('reading a model needs onnx\nIn the clone: pip install ".[onnx]"')
    import onnx
    from google.protobuf.message import DecodeError

    model, path = source, None
    try:
        if isinstance(source, str | os.PathLike):
            path = Path(source)
            model = onnx.ModelProto.FromString(path.read_bytes())
        elif isinstance(source, bytes | bytearray | memoryview):
            model = onnx.ModelProto.FromString(bytes(source))
    except DecodeError as error:
        raise InvalidValueError(f"this is not a whole ONNX model: {error}") from error
    except (OSError, ValueError) as error:
        raise InvalidValueError(f"the model cannot be read: {error}") from error
    if not isinstance(model, onnx.ModelProto):
        raise InvalidTypeError(
            f"expected a path, bytes or a ModelProto, not {type(model).__name__}"
        )
    if not model.graph.output:
        raise InvalidValueError("this is not a whole ONNX model: it has no graph with outputs")
    for tensor in tensors_in(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.raw_data = _external_bytes(tensor, path)
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    return model


def subgraphs(attribute: Any) -> list[Any]:
    return [attribute.g] if attribute.HasField("g") else list(attribute.graphs)


def nodes_in(nodes: Iterable[Any]) -> Iterator[Any]:
    """Yield some nodes, and those of their subgraphs."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        for attribute in node.attribute:
            pending += [inner for graph in subgraphs(attribute) for inner in graph.node]


def tensors_in(model: Any) -> Iterator[Any]:
    nodes = nodes_in(node for owner in (model.graph, *model.functions) for node in owner.node)
    attributes = [each for node in nodes for each in node.attribute]
    attributes += [each for function in model.functions for each in function.attribute_proto]
    graphs = [model.graph, *(graph for each in attributes for graph in subgraphs(each))]
    for graph in graphs:
        yield from graph.initializer
    sparse = [each for graph in graphs for each in graph.sparse_initializer]
    for attribute in attributes:
        yield from (attribute.t, *attribute.tensors)
        sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
    for each in sparse:
        yield from (each.values, each.indices)


def _external_bytes(tensor: Any, model: Path | None) -> bytes:
    entries = {each.key: each.value for each in tensor.external_data}
    location = entries.get("location", "")
    path = external_file(model, location)
    try:
        size = math.prod(tensor.dims) * element_type(tensor.data_type).itemsize
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
        if length != size or not 0 <= offset <= offset + size <= path.stat().st_size:
            raise InvalidValueError(f"it does not hold {size} bytes at the offset {offset}")
        with path.open("rb") as file:
            file.seek(offset)
            return bytes(file.read(size))
    except (OSError, TypeError, ValueError) as error:
        raise InvalidValueError(
            f"the external data {location!r} of `{tensor.name}` cannot be read: {error}"
        ) from error


def numpy_type(code: int) -> Any:
    """Give NumPy's dtype for one of ONNX's numbers for types."""
    from onnx.helper import tensor_dtype_to_np_dtype

    try:
        return tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise InvalidTypeError(f"ONNX has no element type {code}") from None


def element_type(code: int) -> DataType:
    """Give our dtype for one of ONNX's numbers for types."""
    if (name := numpy_type(code).name) not in SCALAR_NAMES:
        raise InvalidTypeError(
            f"the element type {name.replace('object', 'string')} is not supported\n"
            f"These are: {', '.join(SCALAR_NAMES)}."
        )
    return DataType(name)


def array_of(tensor: Any) -> Any:
    """Give the contents of a `TensorProto` or a `SparseTensorProto`."""
    from onnx import SparseTensorProto
    from onnx.numpy_helper import to_array

    is_sparse = isinstance(tensor, SparseTensorProto)
    stored = tensor.values if is_sparse else tensor
    element_type(stored.data_type)
    try:
        if stored.data_location == stored.EXTERNAL:  # `onnx` would look for it by itself.
            raise InvalidValueError("its external data was not loaded")
        if any(size < 0 for size in tensor.dims):
            raise InvalidValueError("it has a negative size")
        return _dense(tensor) if is_sparse else to_array(tensor)
    except (IndexError, MemoryError, OverflowError, TypeError, ValueError) as error:
        raise InvalidValueError(f"the tensor `{stored.name}` is malformed: {error}") from error


def _dense(sparse: Any) -> Any:
    if math.prod(sparse.dims) > _MAX_DENSE_ELEMENTS:
        raise InvalidValueError("it is too large to be made dense")
    values, indices = array_of(sparse.values), array_of(sparse.indices)
    if (indices < 0).any():
        raise InvalidValueError("it has a negative index")
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)
    dense.reshape(-1)[flat] = values.reshape(flat.shape)
    return dense


def constant_of(array: Any) -> relax.Constant:
    """Give a constant that takes an array over, where `relax.const` would copy it."""
    data = array.view(ConstantData)
    data.flags.writeable = False
    return relax.Constant(data)

"""What a model takes and gives, as plain data that the cache can hold."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...backends.tensor import as_numpy
from ...ir.dtype import DataType
from ...ir.error import InvalidTypeError, InvalidValueError, MissingNameError
from ..driver.build_cache import cached
from ..registry.models import Input
from .model_source import ModelSource
from .values import OrtValue, type_name

__all__ = ["Feed", "Interface", "ModelMetadata", "NodeArg", "shown"]

Feed = Mapping[str, NDArray[Any]]

_NO_VERSION = 2**63 - 1
"""What ONNX Runtime reports of a model that states none."""


@dataclass(frozen=True)
class NodeArg(Input):
    """An input or an output, as ONNX Runtime describes it."""

    dtype: str = "undefined"

    @property
    def type(self) -> str:
        """Such as `tensor(float)`."""
        return type_name(self.dtype)


def shown(value: NodeArg, inferred: Sequence[int | None] | None = None) -> NodeArg:
    """Give a caller's own copy, with any sizes that were inferred. An unknown rank shows as []."""
    shape = list((inferred if value.shape is None else value.shape) or ())
    if inferred is not None and len(inferred) == len(shape):
        shape = [old if new is None else new for old, new in zip(shape, inferred, strict=True)]
    return replace(value, shape=shape)


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _described(source: ModelSource) -> dict[str, Any]:
    from .importer import declared_type, output_types, real_inputs

    def listed(value: Any) -> list[Any]:
        shape, dtype = declared_type(value)
        return [value.name, dtype.name, shape]

    model = source.parsed()
    graph, required = model.graph, {each.name for each in real_inputs(model)}
    return {
        "inputs": [listed(each) for each in graph.input if each.name in required],
        "overridable": [listed(each) for each in graph.input if each.name not in required],
        "outputs": [
            [each.name, dtype, shape]
            for each, (shape, dtype) in zip(graph.output, output_types(model), strict=True)
        ],
        "metadata": [
            *(model.producer_name, graph.name, model.domain, model.doc_string, graph.doc_string),
            model.model_version if model.HasField("model_version") else _NO_VERSION,
            {each.key: each.value for each in model.metadata_props},
        ],
        "locations": source.locations,
    }


class Interface:
    def __init__(self, source: ModelSource) -> None:
        fields = cached(
            lambda: f"the interface of the ONNX model {source.digest}",
            lambda: _described(source),
            lambda described: json.dumps(described).encode(),
            json.loads,
        )
        source.locations = fields["locations"]
        self.inputs, self.overridable = (
            {each[0]: NodeArg(*each) for each in fields[part]} for part in ("inputs", "overridable")
        )
        self.outputs = [NodeArg(*each) for each in fields["outputs"]]
        self.metadata = ModelMetadata(*fields["metadata"])

    def checked(self, given: Mapping[str, Any]) -> Feed:
        """Give the values as arrays, if they are what the model declares."""
        if not isinstance(given, Mapping):
            raise InvalidTypeError(
                f"the inputs are a dictionary of arrays by name, not {type(given).__name__}"
            )
        known, listed = self.inputs | self.overridable, ", ".join(f"`{n}`" for n in self.inputs)
        if missing := [name for name in self.inputs if name not in given]:
            raise InvalidValueError(
                f"the input `{missing[0]}` is missing; the model takes {listed}"
            )
        if unknown := [name for name in given if name not in known]:
            raise MissingNameError(f"the model has no input `{unknown[0]}`; it takes {listed}")
        return {name: _checked(known[name], value) for name, value in given.items()}


def _checked(declared: NodeArg, value: Any) -> NDArray[Any]:
    subject, shape = f"the input `{declared.name}`", declared.shape
    if type(value) in (list, tuple, bool, int, float):
        try:
            value = np.array(value, DataType(declared.dtype).numpy)
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidValueError(f"{subject} is no array of {declared.dtype}: {error}") from None
    array = as_numpy(value.numpy() if isinstance(value, OrtValue) else value, subject)
    if array.dtype.name != declared.dtype:
        raise InvalidTypeError(f"{subject} must be {declared.dtype}, not {array.dtype.name}")
    pairs = zip(shape or (), array.shape, strict=False)
    differs = any(isinstance(size, int) and size != real for size, real in pairs)
    if shape is not None and (differs or len(shape) != array.ndim):
        raise InvalidValueError(f"{subject} must have the shape {shape}, not {list(array.shape)}")
    return array

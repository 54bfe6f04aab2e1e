"""Running a model through ONNX Runtime's interface."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backends.graph.machine import VirtualMachine
from ...ir.error import InvalidTypeError, InvalidValueError, MissingNameError
from ..driver import compile
from .importer import declared_type, imported, loaded, real_inputs
from .node import NeedsValue

__all__ = ["InferenceSession", "NodeArg"]

_TYPE_NAMES = {"float32": "float", "float64": "double"}


class NodeArg(NamedTuple):
    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str | None] | None


def _described(value: Any) -> NodeArg:
    shape, dtype = declared_type(value)
    return NodeArg(value.name, f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name)})", shape)


class InferenceSession:
    """A model, compiled for each set of input shapes that it meets."""

    def __init__(self, model: Any, sess_options: Any = None, providers: Any = None) -> None:
        """Take a path, bytes or a `ModelProto`. The other arguments change nothing."""
        self._model = loaded(model)
        self._inputs = {each.name: declared_type(each) for each in real_inputs(self._model)}
        self._outputs = [each.name for each in self._model.graph.output]
        self._decisive: tuple[str, ...] = ()
        """The inputs whose contents decide a shape."""
        self._compiled: dict[Any, Any] = {}
        self._lock = threading.Lock()

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_described, real_inputs(self._model)))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_described, self._model.graph.output))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """Give the named outputs, or all of them."""
        wanted = list(output_names or self._outputs)
        if unknown := set(wanted) - {*self._outputs}:
            raise MissingNameError(f"the model has no output `{min(unknown)}`")
        feed = self._checked(input_feed)
        function, fixed = self._function(feed)
        results = function(*(array for name, array in feed.items() if name not in fixed))
        by_name = dict(
            zip(self._outputs, results if len(self._outputs) > 1 else [results], strict=True)
        )
        return [np.asarray(by_name[name]) for name in wanted]

    def _checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if given.keys() != self._inputs.keys():
            raise InvalidValueError(f"the model takes {list(self._inputs)}, not {list(given)}")
        feed = {name: np.asarray(given[name]) for name in self._inputs}
        for name, (shape, dtype) in self._inputs.items():
            actual = feed[name]
            if actual.dtype.name != dtype.name:
                raise InvalidTypeError(f"`{name}` must be {dtype.name}, not {actual.dtype.name}")
            pairs = zip(shape or (), actual.shape, strict=False)
            differs = any(isinstance(size, int) and size != real for size, real in pairs)
            if shape is not None and (differs or len(shape) != actual.ndim):
                raise InvalidValueError(
                    f"`{name}` must have the shape {shape}, not {list(actual.shape)}"
                )
        return feed

    def _function(self, feed: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
        shapes = {name: array.shape for name, array in feed.items()}
        with self._lock:
            while True:
                fixed = {name: feed[name] for name in self._decisive}
                key = (*shapes.values(), *(array.tobytes() for array in fixed.values()))
                if key in self._compiled:
                    return self._compiled[key], fixed
                try:
                    module = imported(self._model, shapes, fixed)
                except NeedsValue as needed:
                    self._decisive += (needed.name,)
                else:
                    self._compiled[key] = VirtualMachine(compile(module, "llvm"))["main"]

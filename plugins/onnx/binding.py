"""ONNX Runtime's `IOBinding`: inputs and outputs that are named once, for many runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from numpy.typing import NDArray

from ...backends.tensor import as_numpy
from ...ir.error import InvalidTypeError, InvalidValueError, MissingNameError
from .values import OrtValue, array_at, require_cpu

__all__ = ["IOBinding"]


def _known(name: str, names: Collection[str], kind: str) -> str:
    if name not in names:
        listed = ", ".join(f"`{each}`" for each in names)
        raise MissingNameError(f"the model has no {kind} `{name}`; it has {listed}")
    return name


class IOBinding:
    """Inputs are read where they lie, at each run. An output is copied to a buffer that it has."""

    def __init__(self, session: Any) -> None:
        inputs = *session.get_inputs(), *session.get_overridable_initializers()
        self._input_names = dict.fromkeys(each.name for each in inputs)
        self._output_names = dict.fromkeys(each.name for each in session.get_outputs())
        self._feed: dict[str, NDArray[Any]] = {}
        self._buffers: dict[str, NDArray[Any] | None] = {}
        """In the order of binding. None asks for a new array at each run."""
        self._results: dict[str, NDArray[Any]] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        array = as_numpy(arr_on_cpu, f"the input `{name}`")
        self._feed[_known(name, self._input_names, "input")] = array

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.numpy())

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        self._bind(name, None if buffer_ptr is None else array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind(name, ortvalue.numpy())

    def _bind(self, name: str, buffer: NDArray[Any] | None) -> None:
        if buffer is not None and not buffer.flags.writeable:
            raise InvalidValueError(f"the buffer for the output `{name}` is read-only")
        self._buffers[_known(name, self._output_names, "output")] = buffer
        self._results.pop(name, None)

    def _run(self, run: Callable[..., list[Any]]) -> None:
        """No buffer is written until the run has ended, so one may also be an input."""
        if not self._buffers:
            raise InvalidValueError("no output is bound\nCall `bind_output` first.")
        results = dict(zip(self._buffers, run([*self._buffers], self._feed), strict=True))
        given = {name: each for name, each in self._buffers.items() if each is not None}
        for name, buffer in given.items():
            if (result := results[name]).dtype != buffer.dtype:
                raise InvalidTypeError(
                    f"the output `{name}` is {result.dtype}, and its buffer is {buffer.dtype}"
                )
            if result.shape != buffer.shape:
                raise InvalidValueError(
                    f"the output `{name}` has the shape {list(result.shape)}, "
                    f"and its buffer has {list(buffer.shape)}"
                )
        for name, buffer in given.items():
            buffer[...] = results.pop(name)
        self._results = results

    def get_outputs(self) -> list[OrtValue]:
        """Give the outputs in the order in which they were bound."""
        arrays = {name: self._results.get(name, each) for name, each in self._buffers.items()}
        if missing := [name for name, array in arrays.items() if array is None]:
            raise InvalidValueError(
                f"the output `{missing[0]}` has no value yet\nCall `run_with_iobinding` first."
            )
        return list(map(OrtValue, arrays.values()))

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [each.numpy().copy() for each in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._feed.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """The CPU has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """The CPU has nothing to wait for."""

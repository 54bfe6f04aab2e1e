"""A PrimFunc in machine code."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, cast

from ...ir.error import TirjitError
from ...ir.tir import PrimFunc
from ..module import Module, library
from ..native import HEADER_SLOTS, KernelSource, listing, load
from .arguments import BoundArguments, in_plain_types
from .externs import ENTRY_TYPE, LinkedExterns, is_compiled
from .launcher import Launch, decline, make_launch
from .messages import renamed
from .registry import get_global_func
from .signature import ArrayParameter, Signature
from .slots import from_slot

__all__ = ["NativeKernel"]


class NativeKernel:
    def __init__(self, name: str, function: PrimFunc, source: KernelSource) -> None:
        self.function, self.emitted = function, source
        self.signature = signature = Signature(name, function, source.written)
        self.address = load(source.text)
        parameters = dict(zip(function.params, signature.parameters, strict=True))
        registers = dict(signature.variables)
        for handle, size in source.array_sizes:
            registers[size] = cast(ArrayParameter, parameters[handle]).size_register
        self.inputs = [registers[variable] for variable in source.inputs]
        """The register of the signature that each slot takes."""
        self._entry = ENTRY_TYPE(self.address)
        self.launch: Launch = self._launch_with_externs if source.externs else self._first_launch
        self._linked: tuple[list[Any], Launch] = [], decline

    @property
    def has_launcher(self) -> bool:
        return self.launch != self._first_launch

    def launcher(self) -> Launch:
        """Give `launch` in its final form. The first one on a machine takes a compile."""
        if not self.has_launcher:
            self.launch = make_launch(self.signature, self.address, self.inputs)
        return self.launch

    def _first_launch(self, *arguments: Any) -> Any:
        return self.launcher()(*arguments)

    def _launch_with_externs(self, *arguments: Any) -> Any:
        """Look the externs up at each call. Python ones need a place for what each call raises."""
        functions, (linked, launch) = list(map(get_global_func, self.emitted.externs)), self._linked
        if functions != linked:
            launch = decline
            if all(map(is_compiled, functions)):
                externs = LinkedExterns(self.emitted).addresses
                launch = make_launch(self.signature, self.address, self.inputs, externs)
            self._linked = functions, launch
        return launch(*arguments)

    def __call__(self, *arguments: Any) -> Any:
        report = self.launch(*arguments)
        if report is NotImplemented:
            arguments = in_plain_types(self.signature, arguments)
            report = self.launch(*arguments)
            if report is NotImplemented:
                return self._call_slow_path(arguments)
        return None if report is None else self.reported(report)

    def reported(self, report: bytes) -> Any:
        """Raise the failure that `launch` gave the bytes of, or give the kernel's result."""
        status, *header = memoryview(report).cast("q")
        return self._outcome(status, header)

    def call_renamed(self, own_names: Mapping[str, str], *arguments: Any) -> None:
        """Call this kernel in the place of an equal one, whose names its errors then have."""
        try:
            self(*arguments)
        except TirjitError as error:
            raise renamed(error, own_names) from None

    def for_graph(self, own_names: Mapping[str, str] | None = None) -> Launch:
        """This is how the graph in a library of format 1 gets a kernel."""
        return partial(self.call_renamed, own_names) if own_names else self.__call__

    def call_without_launcher(self, *arguments: Any) -> Any:
        return self._call_slow_path(in_plain_types(self.signature, arguments))

    def _call_slow_path(self, arguments: tuple[Any, ...]) -> Any:
        externs = LinkedExterns(self.emitted)
        with BoundArguments(self.signature, arguments) as bound:
            inputs = [bound.registers[register] for register in self.inputs]
            values = [0] * HEADER_SLOTS + inputs + externs.addresses
            slots = (ctypes.c_int64 * len(values))(*values)
            status = self._entry(slots)
        if externs.raised:
            raise externs.raised.pop()
        return self._outcome(status, slots[:HEADER_SLOTS])

    def _outcome(self, status: int, header: Sequence[int]) -> Any:
        if status:
            raise self.emitted.failures[status - 1].error(header)
        dtype = self.signature.result_dtype
        return from_slot(header[0], dtype) if dtype else None

    def source(self, language: str) -> str:
        return self.emitted.text if language == "python" else listing(self.emitted.text, language)

    @cached_property
    def njit(self) -> Any:
        """The kernel as a function that `@njit` code can call."""
        import numba

        from .njit import make_dispatcher, without_numba

        if numba.config.DISABLE_JIT:
            return without_numba(self.signature, self)
        return make_dispatcher(self.signature, self.emitted, self.address, self.inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a library does: source, which any CPU can compile."""
        return library.get().reduced(Module({}), {"main": self})

    def __deepcopy__(self, memo: Any) -> NativeKernel:
        return self

    def __repr__(self) -> str:
        return f"<kernel {self.signature.name}>"

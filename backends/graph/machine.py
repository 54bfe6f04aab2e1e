"""TVM's way to run what `relax.build` gives."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from ...ir import target
from ...ir.error import InvalidTypeError, InvalidValueError
from ...ir.expr import GlobalVar
from ..module import Module
from .report import Report

__all__ = ["VirtualMachine"]


def _without_result(call: Any) -> None:
    call()


class VirtualMachine(Module):
    """`vm["main"](...)` runs a function, and keeps no state.

    `set_input`, `invoke_stateful` and `get_outputs` do the same in three steps, and so are for one
    thread at a time. There is one kind of memory, whatever `memory_cfg` says, and the method
    `profile` works whatever the argument `profile` says.
    """

    def __init__(
        self, rt_mod: Module, device: Any = None, memory_cfg: Any = None, profile: bool = False
    ) -> None:
        if not isinstance(rt_mod, Module):
            raise InvalidTypeError(
                f"a VirtualMachine runs a built module, not {type(rt_mod).__name__}\n"
                "Build it with `relax.build` or `tirjit.compile`."
            )
        for each in device if isinstance(device, list | tuple) else [device or "cpu"]:
            target.device(each)
        super().__init__({}, rt_mod.entry_name)
        self._built = rt_mod
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Any] = {}

    @property
    def module(self) -> VirtualMachine:
        return self

    def __getitem__(self, name: str | GlobalVar) -> Any:
        if name == "invoke_stateful" and "invoke_stateful" not in self:  # For `time_evaluator`.
            return self.invoke_stateful
        return self._functions.get(name) or self._built[name]  # type: ignore[arg-type]

    def __contains__(self, name: str) -> bool:
        return name in self._functions or name in self._built

    def export_library(self, file_name: str | os.PathLike[str]) -> None:
        self._built.export_library(file_name)

    def get_source(self, fmt: str = "python") -> str:
        return self._built.get_source(fmt)

    def _with_arguments(self, name: str, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        function = self[name]
        left = getattr(function, "parameters", ())[len(arguments) :]
        if named and sorted(named) != sorted(left):
            raise InvalidTypeError(
                f"`{name}` still needs ({', '.join(left)}), but is given ({', '.join(named)})"
            )
        return partial(function, *arguments, *(named[each] for each in left if named))

    def save_function(
        self,
        func_name: str,
        saved_name: str,
        *args: Any,
        include_return: bool = True,
        **kwargs: Any,
    ) -> None:
        """Keep a function with its arguments, as `vm[saved_name]()`."""
        call = self._with_arguments(func_name, args, kwargs)
        self._functions[saved_name] = call if include_return else partial(_without_result, call)  # type: ignore[assignment]

    def set_input(self, func_name: str, *args: Any, **kwargs: Any) -> None:
        self._inputs[func_name] = self._with_arguments(func_name, args, kwargs)

    def invoke_stateful(self, func_name: str) -> None:
        if func_name not in self._inputs:
            raise InvalidValueError(f"`{func_name}` has no inputs\nCall `set_input` first.")
        self._outputs[func_name] = self._inputs[func_name]()

    def get_outputs(self, func_name: str) -> Any:
        if func_name not in self._outputs:
            raise InvalidValueError(f"`{func_name}` has not run\nCall `invoke_stateful` first.")
        return self._outputs[func_name]

    def invoke_closure(self, closure: Any, *args: Any) -> Any:
        return closure(*args)

    def profile(self, func_name: str, *args: Any, warmup: int = 1, repeat: int = 1) -> Report:
        """Run a function `warmup + repeat` times, and give each kernel's least time in a run."""
        from .profiler import profile

        if not args and func_name in self._inputs:
            args = self._inputs[func_name].args
        return profile(func_name, self[func_name], lambda: args, warmup, repeat)

    def __repr__(self) -> str:
        return f"<VirtualMachine of {self._built!r}>"

"""Models: trees of layers and parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from ... import services, target
from ...error import InvalidTypeError, InvalidValueError, MissingNameError
from .exporter import export
from .spec import Int, MethodSpec, ModuleSpec
from .tensor import Parameter

__all__ = ["Module", "ModuleDict", "ModuleList"]


class Module:
    """A layer or a model. Its attributes hold its parameters and its layers."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (forward := getattr(self, "forward", None)) is None:
            raise InvalidTypeError(f"`{type(self).__name__}` has no `forward` method")
        return forward(*args, **kwargs)

    def _members(self) -> Iterable[tuple[Any, Any]]:
        return vars(self).items()

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
        """Give each parameter with its dotted path, in the order of definition."""
        for name, member in self._members():
            if isinstance(member, Parameter):
                yield f"{prefix}{name}", member
            elif isinstance(member, Module):
                yield from member.named_parameters(f"{prefix}{name}.")

    def parameters(self) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters())

    def state_dict(
        self, *, prefix: str = "", destination: dict[str, Parameter] | None = None
    ) -> dict[str, Parameter]:
        destination = {} if destination is None else destination
        destination.update(self.named_parameters(prefix))
        return destination

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> tuple[list[str], list[str]]:
        """Bind parameters to arrays, or to others' data. Give the missing and unexpected names."""
        own = self.state_dict()
        missing = [name for name in own if name not in state_dict]
        unexpected = [name for name in state_dict if name not in own]
        if strict and (missing or unexpected):
            raise MissingNameError(f"the state lacks {missing}, and has unexpected {unexpected}")
        for name in own.keys() & state_dict.keys():
            given = state_dict[name]
            try:
                own[name].data = given.data if isinstance(given, Parameter) else given
            except InvalidValueError as error:
                raise InvalidValueError(f"cannot load `{name}`: {error.message}") from None
        return missing, unexpected

    def to(self, dtype: str | None = None) -> None:
        """Change the dtype of every parameter."""
        for _, member in self._members():
            if isinstance(member, Module | Parameter):
                member.to(dtype=dtype)
        if dtype is not None and isinstance(getattr(self, "dtype", None), str):
            self.dtype = dtype

    def export_tvm(self, spec: Any, debug: bool = False, allow_extern: bool = False) -> Any:
        """Give a Relax module with a function for each method of the spec, and the parameters.

        With `allow_extern`, a third result lists the object files to link, which is always none.
        """
        weights = list(self.named_parameters())
        mod = export(ModuleSpec.from_raw(spec, self), weights, debug)
        return (mod, weights, []) if allow_extern else (mod, weights)

    def jit(
        self, spec: Any, device: Any = "cpu", *, out_format: str = "torch"
    ) -> dict[str, Callable[..., Any]]:
        """Compile methods with their bound parameters, to give "torch" or "numpy" arrays."""
        if out_format not in ("torch", "numpy"):
            raise InvalidValueError(f"`out_format` must be 'torch' or 'numpy', not {out_format!r}")
        if unbound := [name for name, each in self.named_parameters() if each.data is None]:
            raise InvalidValueError(f"{unbound} have no data\nCall `load_state_dict` first.")
        target.device(device)  # Refuses a GPU.
        methods = ModuleSpec.from_raw(spec, self)
        built = services.compiler.get().compile(self.export_tvm(methods)[0])
        convert = import_module("torch").from_numpy if out_format == "torch" else np.asarray
        weights = [parameter.data for parameter in self.parameters()]
        return {
            name: _bound(built[name], method, weights, convert)
            for name, method in zip(methods.method_names, methods.method_specs, strict=True)
        }


def _bound(
    function: Callable[..., Any], method: MethodSpec, weights: list[Any], convert: Any
) -> Callable[..., Any]:
    packed = [tuple(weights)] if weights else []
    held = {"plain": weights, "packed": packed, "none": []}[method.param_mode]

    def converted(result: Any) -> Any:
        if isinstance(result, tuple | list):
            return [converted(each) for each in result]
        return convert(np.asarray(result))

    def call(*arguments: Any) -> Any:
        if len(arguments) != len(method.arg_specs):
            raise InvalidTypeError(f"expected {method.arg_names}, got {len(arguments)} argument(s)")
        pairs = zip(arguments, method.arg_specs, strict=True)
        inputs = [(value,) if isinstance(each, Int) else value for value, each in pairs]
        return converted(function(*inputs, *held))

    return call


class ModuleList(Module, list[Module]):
    """Layers, named by their places. Calling it applies each in turn."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        self.extend(modules)

    def _members(self) -> Iterable[tuple[Any, Any]]:
        return enumerate(self)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x


class ModuleDict(Module, dict[str, Module]):
    """Layers, named by their keys."""

    def _members(self) -> Iterable[tuple[Any, Any]]:
        return self.items()

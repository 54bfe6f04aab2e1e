"""Micro-kernels that `tensorize` puts in the place of the loops that they describe."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import services
from ..base import fingerprint
from ..dtype import INT32, INT64
from ..error import InvalidTypeError, InvalidValueError, MissingNameError, suggestion
from ..traversal import walk
from . import op
from .buffer import Buffer, decl_buffer
from .expr import IntImm, PrimExpr, Var
from .function import PrimFunc
from .intrinsics import call_extern, is_call
from .stmt import Block, Evaluate

__all__ = ["INTRINSIC_BODY", "WINDOW_ACCESS", "Implementation", "TensorIntrin", "window_access"]

Implementation = PrimFunc | Callable[..., Any]

INTRINSIC_BODY = "tir.intrinsic"
"""The key of the attribute that names an intrinsic, around its code in a lowered function."""

WINDOW_ACCESS = "tir.window_access"
"""The annotation of a block whose body's extern calls do nothing but use its windows.

It has a mode for each window: "r" if that is read, "w" if it is overwritten whole, "rw" if it is
updated, and "" if nothing is promised.
"""

_registered: dict[str, TensorIntrin] = {}


def window_access(block: Block) -> dict[Buffer, str]:
    """Give what a block promises of its windows. The promise lapses once any is removed."""
    modes = block.annotations.get(WINDOW_ACCESS)
    if not isinstance(modes, tuple) or len(modes) != len(block.match_buffers):
        return {}
    pairs = zip(block.match_buffers, modes, strict=True)
    return {window.buffer: mode for window, mode in pairs if mode in ("r", "w", "rw")}


@dataclass(frozen=True)
class TensorIntrin:
    """A pattern of loops, and an implementation that is trusted to compute the same."""

    desc: PrimFunc
    impl: PrimFunc

    def __post_init__(self) -> None:
        _require_function(self.desc, "description")
        _require_function(self.impl, "implementation")
        described, given = _parameters(self.desc), _parameters(self.impl)
        if len(described) != len(given):
            raise InvalidValueError(
                f"the description has {len(described)} parameter(s), "
                f"but the implementation has {len(given)}"
            )
        for wanted, actual in zip(described, given, strict=True):
            if not _agree(wanted, actual):
                raise InvalidValueError(
                    f"the description takes {_shown(wanted)}, "
                    f"but the implementation takes {_shown(actual)}",
                    actual.span,
                )
        if any(is_call(node, "ret") for node in walk(self.impl)):
            raise InvalidValueError("an implementation cannot return", self.impl.span)

    @staticmethod
    def of(name: str, desc: PrimFunc, impl: Implementation) -> TensorIntrin:
        """Make an intrinsic whose implementation is TIR, or a function of arrays."""
        if isinstance(impl, PrimFunc) or not callable(impl):
            return TensorIntrin(desc, impl)
        _require_function(desc, "description")
        # Programs made with an intrinsic must not reach another that later takes over its name.
        symbol = f"{name}.{fingerprint(desc)[:8]}"
        services.array_extern_registrar.get()(symbol, impl, _parameters(desc))
        return TensorIntrin(desc, _calling(symbol, desc))

    @staticmethod
    def register(name: str, desc: PrimFunc, impl: Implementation, override: bool = False) -> None:
        """Name an intrinsic for `Schedule.tensorize`.

        `impl` is a PrimFunc with the parameters of `desc`, or an `@njit` or Python function, which
        is given each buffer as an array.
        """
        if not isinstance(name, str):
            raise InvalidTypeError(f"an intrinsic is registered under a string, not {name!r}")
        if name in _registered and not override:
            raise InvalidValueError(
                f"an intrinsic is already registered as `{name}`\n"
                "Pass `override=True` to replace it."
            )
        _registered[name] = TensorIntrin.of(name, desc, impl)

    @staticmethod
    def get(name: str, allow_missing: bool = False) -> TensorIntrin | None:
        """Look among the registered intrinsics, then among those of plugins."""
        if name in _registered:
            return _registered[name]
        contributed = services.intrinsics.get()
        if name in contributed:
            return contributed[name].intrinsic
        if allow_missing:
            return None
        advice = (
            suggestion(str(name), [*_registered, *contributed]) or "\nUse `TensorIntrin.register`."
        )
        raise MissingNameError(f"no intrinsic is registered as `{name}`{advice}")


def _require_function(function: object, role: str) -> None:
    if not isinstance(function, PrimFunc):
        raise InvalidTypeError(
            f"an intrinsic's {role} is a PrimFunc, not {type(function).__name__}"
        )


def _parameters(function: PrimFunc) -> list[Buffer | Var]:
    return [function.buffer_map.get(param, param) for param in function.params]


def _agree(wanted: Buffer | Var, actual: Buffer | Var) -> bool:
    if not (isinstance(wanted, Buffer) and isinstance(actual, Buffer)):
        return isinstance(wanted, Var) and isinstance(actual, Var) and wanted.dtype is actual.dtype
    return (wanted.dtype, wanted.ndim) == (actual.dtype, actual.ndim) and all(
        one.value == other.value
        for one, other in zip(wanted.shape, actual.shape, strict=True)
        if isinstance(one, IntImm) and isinstance(other, IntImm)
    )


def _shown(parameter: Buffer | Var) -> str:
    shape = f"[{', '.join(map(str, parameter.shape))}]" if isinstance(parameter, Buffer) else ""
    return f"`{parameter.name}: {parameter.dtype}{shape}`"


def _calling(symbol: str, desc: PrimFunc) -> PrimFunc:
    """Give an implementation that passes each buffer as a pointer, its shape and its strides."""
    parameters: list[Any] = []
    arguments: list[PrimExpr] = []
    for parameter in _parameters(desc):
        if isinstance(parameter, Buffer):
            name, shape = parameter.name, [op.cast(size, INT64) for size in parameter.shape]
            strides = [Var(f"{name}_stride{axis}", INT64) for axis in range(parameter.ndim)]
            offset = Var(f"{name}_elem_offset", INT64)
            parameter = decl_buffer(parameter.shape, parameter.dtype, name, None, strides, offset)
            arguments += (parameter.access_ptr("rw", extent=0), *shape, *strides)
        else:
            arguments.append(parameter)
        parameters.append(parameter)
    return PrimFunc(tuple(parameters), Evaluate(call_extern(INT32, symbol, *arguments)))

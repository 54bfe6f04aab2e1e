"""Kernels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..error import InvalidTypeError, InvalidValueError
from ..expr import BaseFunc
from ..node import Attributes, FrozenMap, binds, converted, node
from ..traversal import rewrite, walk
from ..type import FuncType, PrimType, TupleType, Type
from . import op
from .buffer import Buffer
from .expr import BinaryExpr, Cast, IntImm, PrimExpr, Var
from .stmt import For, ForKind, Stmt
from .variables import substitute

__all__ = [
    "CHECKS_AT_RUN_TIME",
    "CONSTANT_PARAMS",
    "OWN_LOOPS",
    "PLAIN_LOOPS",
    "PrimFunc",
    "constant_buffers",
    "is_scheduled",
]

CHECKS_AT_RUN_TIME = "tirjit.checks_at_run_time"
"""The attribute of a kernel whose accesses out of bounds raise when they run, and not at build."""
PLAIN_LOOPS = "tirjit.plain_loops"
"""The attribute of a kernel in whose plain loops blocks are to be found, though it has others."""
CONSTANT_PARAMS = "tir.constant_params"
"""The attribute that lists the places of the parameters whose contents are known at build time."""
OWN_LOOPS = "tirjit.own_loops"
"""Annotates a block whose vectorized or unrolled loops do not make its kernel a scheduled one."""


def _return_type(given: Type | None) -> Type:
    return TupleType() if given is None else given


@node
class PrimFunc(BaseFunc):
    """A function of buffers and scalars.

    A buffer among `params` stands for a handle that `buffer_map` maps to it. A size variable is
    defined where it first appears alone in `buffer_map`, and is checked wherever else it appears.
    """

    visited_first = ("params", "buffer_map")

    params: tuple[Var, ...] = binds(tuple)
    body: Stmt
    ret_type: Type = converted(_return_type, default=None)
    buffer_map: FrozenMap[Var, Buffer] = binds(FrozenMap.of, default=None)
    attrs: Attributes = converted(Attributes.of, default=None)

    def _complete(self, fields: dict[str, Any]) -> None:
        buffers, params = dict(self.buffer_map), []
        for param in fields["params"]:
            if isinstance(param, Buffer):
                buffers[handle := Var(f"{param.name}_handle", "handle")] = param
                param = handle
            elif not isinstance(param, Var):
                raise InvalidTypeError(f"a parameter is a Var or a Buffer, not {param!r}")
            params.append(param)
        fields["params"] = tuple(params)
        in_order = {param: buffers[param] for param in params if param in buffers}
        fields["buffer_map"] = FrozenMap({**in_order, **buffers})
        if "tirx.noalias" in self.attrs or "tirx.is_scheduled" in self.attrs:
            renamed = {key.replace("tirx.", "tir.", 1): value for key, value in self.attrs.items()}
            fields["attrs"] = Attributes(renamed)

    def with_body(self, new_body: Stmt) -> PrimFunc:
        return self if new_body is self.body else self.replace(body=new_body)

    def func_type_annotation(self) -> FuncType:
        types = (param.type_annotation or PrimType(param.dtype) for param in self.params)
        return FuncType(tuple(types), self.ret_type)

    def specialize(self, param_map: Mapping[Var, Any]) -> PrimFunc:
        """Fix some parameters: a scalar or a size to a value, a handle to a buffer's sizes.

        A scalar that is given a value is no longer a parameter.
        """
        values: dict[Var, PrimExpr] = {}
        for param, given in param_map.items():
            if isinstance(given, Buffer):
                pairs = self._matched_sizes(param, given)
            elif isinstance(param, Var) and param.dtype != "handle":
                pairs = [(param, op.cast(given, param.dtype))]
            else:
                raise InvalidTypeError(f"cannot specialize `{param}` to {given!r}")
            for declared, value in pairs:
                known = (
                    values.setdefault(declared, value) if isinstance(declared, Var) else declared
                )
                differ = isinstance(known, IntImm) and isinstance(value, IntImm) and known != value
                if differ or (isinstance(declared, Var) and known != value):
                    raise InvalidValueError(f"cannot specialize `{declared}`: {known} or {value}")
        kept = tuple(param for param in self.params if param not in values)
        return _folded(substitute(self.replace(params=kept), values))

    def _matched_sizes(self, param: Var, given: Buffer) -> list[tuple[PrimExpr, PrimExpr]]:
        if param not in self.buffer_map:
            raise InvalidValueError(f"`{param}` is not a buffer parameter of this function")
        declared = self.buffer_map[param]
        if (declared.dtype, declared.ndim) != (given.dtype, given.ndim):
            raise InvalidValueError(
                f"cannot specialize `{declared.name}`, which is {declared.ndim}-dimensional "
                f"{declared.dtype}, to {given.ndim}-dimensional {given.dtype}"
            )
        pairs = list(zip(declared.shape, given.shape, strict=True))
        if declared.strides:
            pairs += zip(declared.strides, given.element_strides(), strict=True)
        return [*pairs, (declared.elem_offset, given.elem_offset)]


def is_scheduled(function: PrimFunc) -> bool:
    """Tell whether someone has chosen how a kernel runs, so that it is to be left alone."""

    def is_schedulable(node: Any) -> bool:
        return isinstance(node, Stmt) and OWN_LOOPS not in getattr(node, "annotations", ())

    statements = walk(function.body, is_schedulable)
    return function.has_nonzero_attr("tir.is_scheduled") or any(
        isinstance(each, For) and each.kind is not ForKind.SERIAL for each in statements
    )


def constant_buffers(function: PrimFunc) -> set[Buffer]:
    """Give the buffers of the parameters that `CONSTANT_PARAMS` lists."""
    places = function.get_attr(CONSTANT_PARAMS) or ()
    return {function.buffer_map[function.params[int(place)]] for place in places}


def _folded(function: PrimFunc) -> PrimFunc:
    buffers: dict[Buffer, Buffer] = {}

    def fold(current: Any) -> Any:
        match current:
            case BinaryExpr(IntImm() as a, IntImm() as b):
                return op.rebuilt(type(current), a, b)
            case Cast(dtype, IntImm() as value):
                return op.cast(value, dtype)
            case Buffer():
                if current not in buffers:
                    buffers[current] = current.map_parts(lambda part: rewrite(part, fold))
                return buffers[current]

    return rewrite(function, fold)

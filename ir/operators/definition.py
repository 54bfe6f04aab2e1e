"""What an operator is: one `te` function, from which its signature and its types follow."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Flag, auto
from functools import cached_property
from typing import Any, ClassVar, TypeAlias, TypeVar, cast

from ..dtype import DataType
from ..error import InvalidTypeError
from ..node import Attributes
from ..te import Tensor
from ..tir import IntImm, PrimExpr
from .layouts import LayoutRule

__all__ = ["Family", "Measured", "Operator", "Scalar", "Shape", "Trait"]

Shape: TypeAlias = Sequence[PrimExpr | int]
"""Marks a parameter that a call gives as a shape."""
Scalar: TypeAlias = PrimExpr | float
"""Marks a parameter that a call gives as a `PrimValue`."""

_OPERAND_KINDS = {
    "Tensor": "tensor",
    "Tensor | None": "tensor",
    "Sequence[Tensor]": "tuple",
    "Shape": "shape",
    "Scalar": "scalar",
    "Scalar | None": "scalar",
    "Tensor | Scalar": "tensor or scalar",
    "Tensor | Scalar | None": "tensor or scalar",
    str(Shape): "shape",
    str(Scalar): "scalar",
}
_ACCEPTED: dict[str, Any] = {
    "tensor": Tensor,
    "tuple": list,
    "shape": tuple,
    "scalar": PrimExpr,
    "tensor or scalar": (Tensor, PrimExpr),
}
_QUALIFIER = re.compile(r"\b(\w+\.)+")


class Trait(Flag):
    """What graph passes may assume of an operator. They take its word for it."""

    NONE = 0
    ELEMENTWISE = auto()
    """Each element depends only on those in the same place of the operands, which broadcast."""
    ACTIVATION = auto()
    """A layer's nonlinearity, which back ends match to fuse it. It implies `ELEMENTWISE`."""
    COMMUTATIVE = auto()
    """Its two operands may be swapped, so patterns match them in either order."""
    RESHAPE = auto()
    """Its result is its first operand's elements, in the same order and dtype."""
    CONVOLUTION = auto()
    """It takes an image and weights, with the `groups` and the three layouts of `nn.conv2d`.

    Each output channel is linear in that channel's weights.
    """
    UNFUSED = auto()
    """Its kernel is never fused with others. Otherwise the kernel's accesses decide."""


@dataclass(frozen=True, eq=False)
class Measured:
    """What a `te` function returns if the sizes of its result come from data.

    One kernel computes `sizes`, a vector of integers from 0 up, and the `kept` tensors. A second
    computes `then(sizes, *kept)`, which gets the sizes as scalars, and may read the operands too.
    """

    sizes: Tensor
    then: Callable[..., Any]
    kept: Sequence[Tensor] = ()

    def __post_init__(self) -> None:
        is_vector = isinstance(self.sizes, Tensor) and self.sizes.ndim == 1
        if not (
            is_vector and self.sizes.dtype.is_integer and isinstance(self.sizes.shape[0], IntImm)
        ):
            raise InvalidTypeError(
                f"the sizes must be a vector of integers of constant length, not {self.sizes!r}"
            )

    @property
    def count(self) -> int:
        return int(cast(IntImm, self.sizes.shape[0]).value)


@dataclass(frozen=True, eq=False)
class Operator:
    """A Relax operator.

    The parameters of `compute` that are annotated `Tensor`, `Scalar` (either may be optional),
    `Tensor | Scalar`, `Sequence[Tensor]` or `Shape`, or have neither annotation nor default, are
    the arguments of a call. The others are its attributes. The type of a call is found by running
    `compute` on placeholders.
    """

    noun: ClassVar[str] = "operator"

    name: str
    """Such as `relax.nn.relu`."""
    compute: Callable[..., Any]
    canonical: Callable[..., Mapping[str, Any]] | None = None
    """Given the attributes as keywords, gives those to normalize, such as 1 to (1, 1)."""
    dtype: str | None = None
    """The dtype of the result, if it is neither that of the arguments nor an attribute."""
    _: KW_ONLY
    traits: Trait = Trait.NONE
    layout: LayoutRule | None = None
    """How it works on a transposed first operand. An elementwise operator needs no rule."""
    kernel_name: str | None = None
    """The name of its kernels, if that is not the last part of its own."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or not callable(self.compute):
            raise InvalidTypeError("an operator takes a name such as 'relax.acme', and a function")
        if not isinstance(self.traits, Trait):
            raise InvalidTypeError(
                f"the traits of `{self.name}` are `Trait`s joined by `|`, not {self.traits!r}"
            )
        if self.layout is not None and not callable(self.layout):
            raise InvalidTypeError(
                f"the layout of `{self.name}` is a function of attributes and an order of axes, "
                f"not {self.layout!r}"
            )
        if Trait.ACTIVATION in self.traits:
            object.__setattr__(self, "traits", self.traits | Trait.ELEMENTWISE)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.compute)

    @cached_property
    def operands(self) -> dict[str, str]:
        """The kind of each parameter that is an argument of a call."""
        kinds = {}
        for name, parameter in self.signature.parameters.items():
            annotation = parameter.annotation
            if annotation is parameter.empty and parameter.default is parameter.empty:
                annotation = "Tensor"
            text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
            if kind := _OPERAND_KINDS.get(text) or _OPERAND_KINDS.get(_QUALIFIER.sub("", text)):
                kinds[name] = kind
        return kinds

    def _bind(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        try:
            bound = self.signature.bind(*arguments, **options)
        except TypeError as error:
            raise InvalidTypeError(f"`{self.name}`: {error}") from None
        bound.apply_defaults()
        return bound.arguments

    def split_arguments(
        self, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> tuple[list[tuple[str, Any]], Attributes]:
        """Sort what a caller wrote into the kinds and values of the operands, and the attributes.

        An optional operand that is left out is dropped, or is an empty tuple if others follow it.
        """
        given = self._bind(*arguments, **options)
        operands = [(kind, given.pop(name)) for name, kind in self.operands.items()]
        while operands and operands[-1][1] is None:
            operands.pop()
        return [(kind, () if value is None else value) for kind, value in operands], self.complete(
            given
        )

    def complete(self, attributes: Mapping[str, Any]) -> Attributes:
        """Fill in the defaults, and normalize each attribute."""
        given = self._bind(**dict.fromkeys(self.operands), **attributes)
        own = {name: value for name, value in given.items() if name not in self.operands}
        for name in own.keys() & {"dtype", "out_dtype"}:
            own[name] = str(DataType(own[name] or "void"))
        return Attributes({**own, **(self.canonical(**own) if self.canonical else {})})

    def apply(self, operands: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        """Give the tensor or tensors of a call, from its arguments as `te` values."""
        if len(operands) > len(self.operands):
            raise InvalidTypeError(
                f"it takes {len(self.operands)} argument(s), not {len(operands)}"
            )
        named = {}
        for (name, kind), value in zip(self.operands.items(), operands, strict=False):
            is_optional = self.signature.parameters[name].default is None
            if is_optional and isinstance(value, list) and not value:
                continue
            if not isinstance(value, _ACCEPTED[kind]):
                raise InvalidTypeError(f"`{name}` must be a {kind}, not {value!r}")
            if kind == "tuple" and not all(isinstance(each, Tensor) for each in value):
                raise InvalidTypeError(f"`{name}` must be a tuple of tensors, not {value!r}")
            named[name] = value
        return self.compute(**self._bind(**named, **attributes))

    def fallback_dtype(self, dtypes: set[str], attributes: Mapping[str, Any]) -> str:
        """Give the result's dtype, or "", where too little is known to run `compute`."""
        stated = self.dtype or attributes.get("out_dtype") or attributes.get("dtype")
        if stated and stated != "void":
            return str(stated)
        return next(iter(dtypes)) if len(dtypes) == 1 else ""


Compute = TypeVar("Compute", bound=Callable[..., Any])


class Family(list[Operator]):
    """Operators whose names share a prefix, such as `relax.nn`."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.prefix = prefix

    def define(self, name: str | None = None, **fields: Any) -> Callable[[Compute], Compute]:
        """Decorate a definition. The keywords are the other fields of its `Operator`."""

        def add(compute: Compute) -> Compute:
            compute.__name__ = name or compute.__name__
            self.append(Operator(f"{self.prefix}.{compute.__name__}", compute, **fields))
            return compute

        return add

"""What both levels of the IR share: operators, global names and functions."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any, Self

from . import services
from .node import Attributes, Node, node

__all__ = ["BaseExpr", "BaseFunc", "GlobalVar", "Op", "RelaxExpr"]


class BaseExpr(Node):
    """The base of expressions."""


class RelaxExpr(BaseExpr):
    """The base of what can stand in a Relax program. Names and kernels have no type."""

    struct_info: Any = None

    @property
    def ty(self) -> Any:
        return self.struct_info

    def __call__(self, *args: Any, attrs: Mapping[str, Any] | None = None) -> Any:
        return services.relax.get().Call(self, args, attrs)


@node
class Op(RelaxExpr):
    """The name of an operator, such as `tir.exp`. `Op.get` gives one object for each name."""

    name: str

    @staticmethod
    @cache
    def get(name: str, /) -> Op:
        return Op(name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Op) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Op.get, (self.name,)


@node
class GlobalVar(RelaxExpr):
    """The name of a function in a module. It is equal to any other of the same name."""

    name_hint: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GlobalVar) and self.name_hint == other.name_hint

    def __hash__(self) -> int:
        return hash(self.name_hint)


class BaseFunc(RelaxExpr):
    """The base of functions."""

    attrs: Attributes

    def get_attr(self, key: str, default: Any = None) -> Any:
        return self.attrs.get(key, default)

    def as_successor_of(self, old: BaseFunc) -> Self:
        """Copy over from `old` what must survive the pass that turned it into this function."""
        return self

    def has_nonzero_attr(self, key: str) -> bool:
        return bool(self.attrs.get(key))

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> Self:
        return self.with_attrs({key: value} if isinstance(key, str) else key)

    def with_attrs(self, entries: Mapping[str, Any]) -> Self:
        return self.replace(attrs=self.attrs.updated(entries))

    def without_attr(self, key: str) -> Self:
        return self.replace(attrs=self.attrs.without(key))

"""The base of all IR nodes.

A node is declared once, as a class under `@node`. Its children, rebuilding, structural equality,
hash and pickling all derive from the fields.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Literal, Self, TypeVar, dataclass_transform

from . import services
from .error import InvalidTypeError
from .span import Span

__all__ = [
    "Attributes",
    "FrozenMap",
    "Node",
    "Printable",
    "Symbol",
    "as_integer",
    "as_text",
    "binds",
    "converted",
    "derived",
    "ignored",
    "inferred",
    "node",
]

Key = TypeVar("Key")
Value = TypeVar("Value")
NodeType = TypeVar("NodeType", bound="Node")
Converter = Callable[[Any], Any]


def converted(convert: Converter, *, default: Any = dataclasses.MISSING) -> Any:
    """Declare a field that normalizes what it is given, such as a list to a tuple."""
    return _field(default, convert=convert)


def as_text(value: Any) -> str:
    """Convert a field that holds a string, or a literal of one."""
    text = _plain(value)
    if not isinstance(text, str):
        raise InvalidTypeError(f"expected a string, not {type(value).__name__}")
    return text


def as_integer(value: Any) -> int:
    """Convert a field that holds an integer, or a literal of one."""
    try:
        return operator.index(_plain(value))
    except TypeError:
        raise InvalidTypeError(f"expected an integer, not {type(value).__name__}") from None


def binds(convert: Converter | None = None, *, default: Any = dataclasses.MISSING) -> Any:
    """Declare a field that defines the symbols in it, which are then equal up to renaming."""
    return _field(default, convert=convert, binds=True)


def ignored(*, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """Declare a field that equality and traversal skip, such as a name."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"ignored": True})


def derived(*, init: Literal[False] = False) -> Any:
    """Declare a field that `_complete` works out from the others."""
    return dataclasses.field(init=init, metadata={"ignored": True})


def inferred(*, default: None = None) -> Any:
    """Declare a field that follows from the program, so that walks see it but equality does not."""
    return _field(default, inferred=True)


def _field(default: Any, **metadata: Any) -> Any:
    return dataclasses.field(default=default, metadata=metadata)


@dataclass_transform(
    eq_default=False,
    frozen_default=True,
    field_specifiers=(binds, converted, derived, ignored, inferred),
)
def node(cls: type[NodeType]) -> type[NodeType]:
    """Make an immutable node type of a class with annotated fields."""
    # `dataclass` only collects the fields. The methods that it compiles would slow every import.
    documentation, cls.__doc__ = (
        cls.__doc__,
        "A node.",
    )  # Otherwise `dataclass` derives one from `__init__`.
    fields = dataclasses.fields(dataclasses.dataclass(init=False, eq=False, repr=False)(cls))
    cls.__doc__ = documentation
    if "__init__" not in vars(cls):
        cls.__init__ = _Constructor(cls)  # type: ignore[assignment]
    cls._all_fields = tuple(field.name for field in fields)
    compared = [field.name for field in fields if "ignored" not in field.metadata]
    cls.structure = tuple(dict.fromkeys([*cls.visited_first, *compared]))
    implied = {field.name for field in fields if "inferred" in field.metadata}
    cls.compared = tuple(name for name in cls.structure if name not in implied)
    cls.binders = frozenset(field.name for field in fields if "binds" in field.metadata)
    cls._converters = {f.name: f.metadata["convert"] for f in fields if f.metadata.get("convert")}
    return cls


class _Constructor:
    """Stands for the `__init__` of a node type, and compiles it when it is first needed."""

    def __init__(self, kind: type[Node]) -> None:
        self._kind = kind

    def __get__(self, instance: Node | None, owner: type) -> Any:
        given = [field for field in dataclasses.fields(self._kind) if field.init]
        namespace: dict[str, Any] = {f"_{field.name}": field.default for field in given}
        positional: list[str] = ["self"]
        keywords: list[str] = []
        for field in given:
            default = "" if field.default is dataclasses.MISSING else f"=_{field.name}"
            (keywords if field.kw_only else positional).append(field.name + default)
        values = {field.name: field.name for field in given}
        for name, convert in self._kind._converters.items():
            namespace[f"_convert_{name}"], values[name] = convert, f"_convert_{name}({name})"
        lines = [
            f"def __init__({', '.join([*positional, '*', *keywords])}):",
            "__fields = self.__dict__",
            *(f"__fields[{name!r}] = {value}" for name, value in values.items()),
            "self._complete(__fields)",
        ]
        exec("\n    ".join(lines), namespace)
        function = namespace["__init__"]
        function.__qualname__ = f"{self._kind.__qualname__}.__init__"
        self._kind.__init__ = function  # type: ignore[method-assign]
        return function.__get__(instance, owner)


class _Children:
    """Finds a node's children once, since walks ask again and again. It needs no lock."""

    def __get__(self, instance: Node | None, owner: type) -> tuple[Node, ...]:
        if instance is None:
            return ()
        fields, found = instance.__dict__, []
        for name in instance.structure:
            if isinstance(value := fields[name], Node):
                found.append(value)
            elif isinstance(value, _CONTAINERS):
                _gather((value,), found)
        children = fields["child_nodes"] = tuple(found)
        return children


class Printable:
    """What can be shown as TVMScript."""

    def script(self, **options: Any) -> str:
        """Give TVMScript that parses back to an equal program."""
        return services.printer.get().script(self, **options)

    def show(self, *arguments: Any, **options: Any) -> None:
        """Print the script, in colour on a terminal or in a notebook."""
        services.printer.get().show(self, *arguments, **options)

    def __repr__(self) -> str:
        return self.script(show_meta=False)


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(dataclasses.field,))
def _base_of_nodes(cls: type[Value]) -> type[Value]:
    return dataclasses.dataclass(eq=False, repr=False, init=False)(cls)


@_base_of_nodes
class Node(Printable):
    """An immutable piece of a program. `==` and `hash` go by identity, unless a type says else."""

    structure: ClassVar[tuple[str, ...]] = ()
    """The fields that hold children, in order."""
    compared: ClassVar[tuple[str, ...]] = ()
    """Those of them that count for equality."""
    visited_first: ClassVar[tuple[str, ...]] = ()
    """Fields with definitions, where the constructor takes them after their uses."""
    binders: ClassVar[frozenset[str]] = frozenset()
    never_inside: ClassVar[tuple[type, ...]] = ()
    """The types of node that cannot hold one of this type, which a search need not enter."""
    child_nodes: ClassVar[Any] = _Children()
    """What `children` lists, as a tuple."""
    _all_fields: ClassVar[tuple[str, ...]] = ()
    _converters: ClassVar[dict[str, Converter]] = {}

    span: Span | None = dataclasses.field(default=None, kw_only=True, metadata={"ignored": True})

    def __setattr__(self, name: str, value: Any = None) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot change `{name}` of a node; use `replace`")

    __delattr__ = __setattr__

    def _complete(self, fields: dict[str, Any]) -> None:
        """Fill in the derived fields, while the node is still being made."""

    def same_as(self, other: object) -> bool:
        return self is other

    def as_attribute(self) -> Any:
        """Give what stands for this node among attributes, where literals are plain Python."""
        return self

    def replace(self, **changes: Any) -> Self:
        """Give a copy with some fields changed."""
        old = self.__dict__
        copy = object.__new__(type(self))
        fields = copy.__dict__
        for name in self._all_fields:
            fields[name] = old[name]
        converters = self._converters
        for name, value in changes.items():
            assert name in fields, f"{type(self).__name__} has no field {name}"
            fields[name] = converters[name](value) if name in converters else value
        copy._complete(fields)
        return copy

    def updated(self, **changes: Any) -> Self:
        """Like `replace`, but give this very node if it holds the same objects already."""
        fields = self.__dict__
        for name, new in changes.items():
            if new is not fields[name] and not _has_same_items(new, fields[name]):
                return self.replace(**changes)
        return self

    def children(self) -> list[Node]:
        """List the nodes in this one's fields, in the order of the fields."""
        return list(self.child_nodes)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "child_nodes"}

    def map_children(self, change: Callable[[Any], Any]) -> Self:
        """Apply `change` to each child, in order. If none changes, give this very node."""
        changes = {}
        fields = self.__dict__
        for name in self.structure:
            old = fields[name]
            if isinstance(old, Node):
                new = change(old)
                # Putting a value in a variable's place leaves its definition alone.
                if new is not old and (name not in self.binders or isinstance(new, Symbol)):
                    changes[name] = new
            elif isinstance(old, _CONTAINERS) and (mapped := _map(old, change)) is not old:
                changes[name] = mapped
        return self.replace(**changes) if changes else self


class Symbol(Node):
    """A node that stands for one thing by its identity: a variable or a buffer.

    Walks stop at it, since rebuilding it at each use would make several things of one.
    """

    child_nodes = ()

    def map_children(self, change: Callable[[Any], Any]) -> Self:
        return self

    def parts(self) -> list[Node]:
        """List the nodes that describe it, such as a buffer's shape."""
        found: list[Node] = []
        _gather([self.__dict__[name] for name in self.structure], found)
        return found

    def map_parts(self, change: Callable[[Any], Any]) -> Self:
        """Give a new symbol if `change` alters a part. The caller must redirect every use."""
        return Node.map_children(self, change)


class _ConcreteMap:
    """What walks test for, since `isinstance` is slow on abstract classes such as `Mapping`."""

    __slots__ = ()
    _entries: dict[Any, Any]


class FrozenMap(_ConcreteMap, Mapping[Key, Value]):
    """An immutable mapping that keeps its order."""

    __slots__ = ("_entries",)

    def __init__(
        self, entries: Mapping[Key, Value] | Iterable[tuple[Key, Value]] | None = None
    ) -> None:
        self._entries: dict[Key, Value] = dict(entries or ())

    @classmethod
    def of(cls, entries: Any) -> Self:
        return entries if type(entries) is cls else cls(entries)

    def __getitem__(self, key: Key) -> Value:
        return self._entries[key]

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[Key]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(self._entries)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._entries,)


class Attributes(FrozenMap[str, Any]):
    """Attributes or annotations. Literals are plain Python values, and lists are tuples."""

    __slots__ = ()

    def __init__(self, entries: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None):
        super().__init__((str(key), _plain(value)) for key, value in dict(entries or ()).items())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self:
            raise AttributeError(f"there is no attribute {name!r}")
        return self[name]

    def updated(self, entries: Mapping[str, Any]) -> Attributes:
        return Attributes({**self, **entries})

    def without(self, key: str) -> Attributes:
        return Attributes({name: value for name, value in self.items() if name != key})


_CONTAINERS = (tuple, _ConcreteMap)


def _has_same_items(new: Any, old: Any) -> bool:
    is_alike = isinstance(new, tuple | list) and isinstance(old, tuple) and len(new) == len(old)
    return is_alike and all(map(operator.is_, new, old))


def _plain(value: Any) -> Any:
    if isinstance(value, Node):
        return value.as_attribute()
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    if isinstance(value, Mapping):
        return Attributes.of(value)
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _gather(items: Iterable[Any], found: list[Node]) -> None:
    for item in items:
        if isinstance(item, Node):
            found.append(item)
        elif isinstance(item, _CONTAINERS):
            _gather(item if isinstance(item, tuple) else item._entries.items(), found)


def _map(container: Any, change: Callable[[Any], Any]) -> Any:
    old = container if isinstance(container, tuple) else container._entries.items()
    new, changed = [], False
    for item in old:
        if isinstance(item, Node):
            result = change(item)
        else:
            result = _map(item, change) if isinstance(item, _CONTAINERS) else item
        changed = changed or result is not item
        new.append(result)
    return type(container)(new) if changed else container

"""What bytecode does beyond `operator`, as functions. The evaluator has its own for some."""

import builtins
from collections.abc import Iterable, Mapping, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

CONVERSIONS = (None, str, repr, ascii)
_MATCH_THEMSELVES = (bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


def load_global(function: Any, name: str) -> Any:
    for scope in (function.__globals__, function.__builtins__):
        if name in scope:
            return scope[name]
    raise NameError(f"name {name!r} is not defined", name=name)


def store_global(function: Any, name: str, value: Any) -> None:
    function.__globals__[name] = value


def closure_cell(function: Any, place: int) -> Any:
    return function.__closure__[place]


def make_cell(*contents: Any) -> CellType:
    return CellType(*contents)


def make_function(
    parent: Any, code: CodeType, defaults: Any, keyword_defaults: Any, closure: Any
) -> Any:
    function = FunctionType(code, parent.__globals__, None, defaults, closure)
    function.__kwdefaults__ = keyword_defaults
    return function


def import_name(function: Any, name: str, level: int, names: Any) -> Any:
    return builtins.__import__(name, function.__globals__, None, names, level)


def make_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def make_list(*items: Any) -> list[Any]:
    return list(items)


def make_set(*items: Any) -> set[Any]:
    return set(items)


def make_dict(*pairs: Any) -> dict[Any, Any]:
    return dict(zip(pairs[::2], pairs[1::2], strict=True))


def make_keyed_dict(*values_then_keys: Any) -> dict[Any, Any]:
    return dict(zip(values_then_keys[-1], values_then_keys[:-1], strict=True))


def merge_keywords(keywords: dict[str, Any], more: Mapping[str, Any]) -> None:
    keywords.update(dict(**keywords, **more))


def call_unpacked(function: Any, arguments: Iterable[Any], keywords: Any = None) -> Any:
    return function(*arguments, **keywords or {})


def unpack(items: Iterable[Any], before: int, after: int | None = None) -> tuple[Any, ...]:
    """Give the targets' values. With `after`, one of them is starred."""
    listed = list(items)
    least = before + (after or 0)
    if len(listed) < least or (after is None and len(listed) > least):
        amount = "not enough" if len(listed) < least else "too many"
        raise ValueError(f"{amount} values to unpack (expected {least}, got {len(listed)})")
    if after is None:
        return tuple(listed)
    end = len(listed) - after
    return (*listed[:before], listed[before:end], *listed[end:])


def format_value(value: Any, conversion: int, specification: str = "") -> str:
    convert = CONVERSIONS[conversion]
    return format(convert(value) if convert else value, specification)


def join_strings(*parts: str) -> str:
    return "".join(parts)


def is_in(item: Any, container: Any) -> bool:
    return item in container


def caused(error: Any, cause: Any) -> BaseException:
    """Give what `raise error from cause` raises."""
    made: BaseException = error() if isinstance(error, type) else error
    made.__cause__ = cause() if isinstance(cause, type) else cause
    return made


def is_sequence(kind: type) -> bool:
    return issubclass(kind, Sequence) and not issubclass(kind, str | bytes | bytearray)


def is_mapping(kind: type) -> bool:
    return issubclass(kind, Mapping)


def match_keys(subject: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    values: tuple[Any, ...] = ()
    for key in keys:
        if key not in subject:
            return None
        values += (subject[key],)
    return values


def match_class(
    subject: Any, kind: Any, names: tuple[str, ...], count: int
) -> tuple[Any, ...] | None:
    """Give the attributes that a class pattern names, the first `count` of them by position."""
    if not isinstance(subject, kind):
        return None
    values: tuple[Any, ...] = ()
    if count == 1 and not hasattr(kind, "__match_args__") and issubclass(kind, _MATCH_THEMSELVES):
        values, count = (subject,), 0
    positional = getattr(kind, "__match_args__", ())[:count]
    if len(positional) < count:
        raise TypeError("a class pattern has too many positional sub-patterns")
    for name in positional + names:
        if not hasattr(subject, name):
            return None
        values += (getattr(subject, name),)
    return values

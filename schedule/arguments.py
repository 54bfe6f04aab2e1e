"""The arguments of recorded steps: carrying them to another schedule, to JSON and to Python.

An argument is a number, string or None; a list, tuple or dict of arguments; a handle; a buffer,
which travels as its name; an expression over sampled numbers and the function's sizes; or a map of
indices. A new primitive that keeps to these needs no code here.
"""

from __future__ import annotations

import inspect
import json
import keyword
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..ir import tir
from ..ir.error import InvalidValueError
from ..ir.tir import (
    Buffer,
    Cast,
    FloatImm,
    IntImm,
    PrimExpr,
    StringImm,
    Var,
    as_expr,
    op,
    substitute,
    variables_in,
)
from .handles import Handle

__all__ = ["IndexFunction", "decoded", "encoded", "python_source", "translated"]

# The Python source of each kind of expression. Its operands are its children, in order.
_TEMPLATES = {
    "Add": "({} + {})",
    "Sub": "({} - {})",
    "Mul": "({} * {})",
    "FloorDiv": "({} // {})",
    "FloorMod": "({} % {})",
    "EQ": "({} == {})",
    "NE": "({} != {})",
    "LT": "({} < {})",
    "LE": "({} <= {})",
    "GT": "({} > {})",
    "GE": "({} >= {})",
    "And": "({} & {})",
    "Or": "({} | {})",
    "Not": "(~{})",
    "Div": "tir.Div({}, {})",
    "Mod": "tir.Mod({}, {})",
    "Min": "tir.min({}, {})",
    "Max": "tir.max({}, {})",
    "Select": "tir.Select({}, {}, {})",
}


class IndexFunction:
    """A map of indices that is plain data, and can be called like the lambda that it stands for."""

    def __init__(self, parameters: Sequence[Var], results: Any) -> None:
        self.parameters = parameters
        self.results = results
        names = [parameter.name for parameter in parameters]
        usable = all(name.isascii() and name.isidentifier() for name in names)
        usable = usable and not any(map(keyword.iskeyword, names))
        # A name such as `v2` or `sch` would hide a variable of the printed trace.
        hiding = any(name.rstrip("0123456789") in ("v", "sch", "tir") for name in names)
        if not usable or hiding or len(set(names)) < len(names):
            names = [f"i{place}" for place in range(len(names))]
        self.names = names
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])

    @staticmethod
    def of(value: Any) -> IndexFunction | None:
        """Recognize an `IndexMap` by its fields. Give None for anything that is not a map."""
        if hasattr(value, "initial_indices") and hasattr(value, "final_indices"):
            return IndexFunction(value.initial_indices, list(value.final_indices))
        return value if isinstance(value, IndexFunction) else None

    def __call__(self, *indices: Any) -> Any:
        given = dict(zip(self.parameters, map(as_expr, indices), strict=True))
        return translated(self.results, lambda leaf: given.get(leaf, leaf))


def translated(value: Any, translate: Callable[[Any], Any]) -> Any:
    """Give an argument with `translate` applied to each handle and each free variable in it."""
    match value:
        case list() | tuple():
            items = [translated(item, translate) for item in value]
            return items if isinstance(value, list) else tuple(items)
        case dict():
            return {key: translated(item, translate) for key, item in value.items()}
        case _ if isinstance(value, Handle | Var):
            return translate(value)
        case PrimExpr():
            return substitute(value, {each: translate(each) for each in variables_in(value)})
        case Buffer():
            return value.name
    if function := IndexFunction.of(value):
        bound = set(function.parameters)
        results = translated(
            function.results, lambda leaf: leaf if leaf in bound else translate(leaf)
        )
        return IndexFunction(function.parameters, results)
    return value


def encoded(value: Any, names: Mapping[Any, str]) -> Any:
    """Encode an argument as JSON. What JSON lacks becomes an object whose one key is its kind."""
    match value:
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | int() | float() | str():
            return value
        case list():
            return [encoded(item, names) for item in value]
        case tuple():
            return {"tuple": encoded(list(value), names)}
        case dict():
            return {"dict": {str(key): encoded(item, names) for key, item in value.items()}}
        case Buffer():
            return value.name
        case IntImm() | FloatImm() | StringImm():
            return encoded(value.as_attribute(), names)
        case _ if isinstance(value, Handle | Var) and value in names:
            return {"name": names[value]}
        case _ if isinstance(value, Handle):
            raise InvalidValueError("the trace uses a handle that none of its instructions gives")
        case Var():
            return {"variable": [value.name, str(value.dtype)]}
        case Cast():
            return {"cast": [encoded(value.value, names), str(value.dtype)]}
        case PrimExpr() if type(value).__name__ in _TEMPLATES:
            return {type(value).__name__: encoded(value.children(), names)}
    function = IndexFunction.of(value) or _traced(value)
    inner = {**names, **dict(zip(function.parameters, function.names, strict=True))}
    return {"lambda": [function.names, encoded(function.results, inner)]}


def _traced(value: Any) -> IndexFunction:
    if inspect.isfunction(value):
        parameters = inspect.signature(value).parameters.values()
        if all(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters):
            variables = [Var(each.name) for each in parameters]
            return IndexFunction(variables, value(*variables))
    raise InvalidValueError(f"a trace cannot spell the argument {value!r}")


def decoded(data: Any, named: Mapping[str, Any]) -> Any:
    """Undo `encoded`."""
    match data:
        case None | int() | float() | str():
            return data
        case list():
            return [decoded(item, named) for item in data]
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(decoded(items, named))
        case {"dict": dict(entries)}:
            return {key: decoded(item, named) for key, item in entries.items()}
        case {"name": str(name)}:
            if name not in named:
                raise InvalidValueError(f"`{name}` is used before any instruction gives it")
            return named[name]
        case {"variable": [str(name), str(dtype)]}:
            return Var(name, dtype)
        case {"cast": [value, str(dtype)]}:
            return op.cast(_operand(value, named), dtype)
        case {"lambda": [list(names), results]} if all(isinstance(name, str) for name in names):
            bound = {name: Var(name) for name in names}
            return IndexFunction(list(bound.values()), decoded(results, {**named, **bound}))
        case dict() if len(data) == 1 and (kind := next(iter(data))) in _TEMPLATES:
            if isinstance(data[kind], list) and len(data[kind]) == _TEMPLATES[kind].count("{}"):
                operands = [_operand(item, named) for item in data[kind]]
                node_type = getattr(tir, kind)
                return (
                    op.rebuilt(node_type, *operands) if len(operands) == 2 else node_type(*operands)
                )
    raise InvalidValueError(f"{data!r} is not an argument")


def _operand(data: Any, named: Mapping[str, Any]) -> Any:
    value = decoded(data, named)
    if not isinstance(value, int | float | PrimExpr):
        raise InvalidValueError(f"{data!r} is not a number or an expression")
    return value


def python_source(data: Any, function_name: str | None) -> str:
    """Write an encoded argument as Python. Sizes are looked up in the function that is named."""

    def source(part: Any) -> str:
        match part:
            case str():
                return json.dumps(part) if part.isascii() else repr(part)
            case list():
                return f"[{', '.join(map(source, part))}]"
            case {"float": text}:
                return f'float("{text}")'
            case {"tuple": items}:
                return f"({', '.join(map(source, items))}{',' * (len(items) == 1)})"
            case {"dict": entries}:
                pairs = (f"{source(key)}: {source(item)}" for key, item in entries.items())
                return "{" + ", ".join(pairs) + "}"
            case {"name": name}:
                return str(name)
            case {"variable": [name, _]}:
                return f"sch.get_variable({source(name)}, {source(function_name)})"
            case {"cast": [value, dtype]}:
                return f"tir.Cast({source(dtype)}, {source(value)})"
            case {"lambda": [names, results]}:
                return f"lambda {', '.join(names)}: {source(results)}"
            case dict():
                ((kind, operands),) = part.items()
                return _TEMPLATES[kind].format(*map(source, operands))
        return repr(part)

    return source(data)

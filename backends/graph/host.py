"""The Python half of a module's source: its entries, and the steps that native code calls."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...ir import relax
from ...ir.dtype import INT64, DataType
from ..native.emit.text import Names
from . import runtime

__all__ = ["HostWriter", "tuple_text"]

_FIXED_NAMES = [
    "arguments",
    "constants",
    "entries",
    "kernels",
    "len",
    "native",
    "plain_entries",
    "program",
]


def tuple_text(items: Iterable[str]) -> str:
    listed = list(items)
    return f"({listed[0]},)" if len(listed) == 1 else f"({', '.join(listed)})"


class HostWriter:
    def __init__(self) -> None:
        self.names = Names((*_FIXED_NAMES, *runtime.__all__))
        self.constants: list[Any] = []
        """The objects that the source finds in `constants`."""
        self._places: dict[int, int] = {}
        self._dtypes: dict[str, str] = {}
        self._definitions: list[str] = []

    def constant(self, value: Any) -> str:
        if id(value) not in self._places:
            self._places[id(value)] = len(self.constants)
            self.constants.append(value)
        return f"constants[{self._places[id(value)]}]"

    def dtype(self, dtype: DataType) -> str:
        """Give the name of NumPy's dtype."""
        if dtype not in self._dtypes:
            self._dtypes[dtype] = self.names.fresh(dtype)
        return self._dtypes[dtype]

    @contextmanager
    def function(self, name: str, parameters: Iterable[str]) -> Iterator[list[str]]:
        lines: list[str] = []
        yield lines
        self._definitions.append("\n    ".join([f"def {name}({', '.join(parameters)}):", *lines]))

    def arity_checked_entry(self, name: str, params: Iterable[relax.Var], callee: str) -> str:
        """Wrap a function in one that checks the number of arguments, and give its name."""
        entry, names = self.names.fresh(f"call_{name}"), tuple(each.name for each in params)
        with self.function(entry, ["*arguments"]) as lines:
            lines.append(f"if len(arguments) != {len(names)}:")
            lines.append(f"    raise wrong_count({name!r}, {names!r}, len(arguments))")
            lines.append(f"return {callee}(*arguments)")
        return entry

    def take_arguments(
        self,
        lines: list[str],
        names: Sequence[str],
        function: relax.Function,
        owner: str,
        overwritten: Sequence[bool],
    ) -> tuple[list[str], list[str]]:
        """Normalize an entry's arguments. Give their parts, and the lines that follow the call."""
        parts, after = [], []
        for name, param, is_written in zip(names, function.params, overwritten, strict=True):
            subject = f"argument `{param.name}` of `{owner}`"
            if is_written:
                given = self.names.fresh(f"given_{name}")
                lines.append(f"{given} = {name} = as_written({name}, {subject!r})")
                after.append(f"write_back({given}, {name})")
            parts += self.normalize(lines, name, param.struct_info, subject)
        return parts, after

    def normalize(self, lines: list[str], name: str, sinfo: Any, subject: str) -> list[str]:
        """Check all of a value but its sizes, and give the source of its parts for native code."""
        match sinfo:
            case relax.TensorStructInfo():
                dtype = self.dtype(sinfo.dtype) if sinfo.dtype else None
                lines.append(f"{name} = as_tensor({name}, {dtype}, {sinfo.ndim}, {subject!r})")
            case relax.ShapeStructInfo():
                lines.append(f"{name} = as_shape({name}, {sinfo.ndim}, {subject!r})")
                return [f"*{name}" if sinfo.ndim >= 0 else name]
            case relax.PrimStructInfo():
                dtype = repr(str(sinfo.dtype))
                lines.append(f"{name} = as_scalar({name}, {dtype}, {subject!r})")
                return [name if sinfo.dtype == INT64 else f"to_slot({name}, DataType({dtype}))"]
            case relax.TupleStructInfo():
                fields = [self.names.fresh(f"{name}_field") for _ in sinfo.fields]
                lines.append(f"{tuple_text(fields)} = as_tuple({name}, {len(fields)}, {subject!r})")
                parts = []
                for place, (field, inner) in enumerate(zip(fields, sinfo.fields, strict=True)):
                    parts += self.normalize(lines, field, inner, f"field {place} of {subject}")
                lines.append(f"{name} = {tuple_text(fields)}")
                return parts
            case relax.FuncStructInfo():
                lines.append(f"{name} = as_callable({name}, {subject!r})")
        return [name]

    def text(self, *ending: str) -> str:
        dtypes = [f"{name} = DataType({str(each)!r}).numpy" for each, name in self._dtypes.items()]
        body = "\n\n\n".join(filter(None, ["\n".join(dtypes), *self._definitions, *ending]))
        used = set(re.findall(r"\w+", body)) | {"exported"}
        names = ", ".join(name for name in runtime.__all__ if name in used)
        return (
            '"""A Relax module. Its loader defines `kernels`, `constants` and `native`."""\n\n'
            f"from {runtime.__name__} import {names}\n\n{body}\n"
        )

"""The printer's state, and the two tables in which a dialect registers its nodes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import singledispatch
from typing import Any

from ...expr import GlobalVar, Op
from ...module import IRModule
from ...node import Node
from .layout import Level, Line, Options, Text, quote, underlined
from .names import Names

__all__ = ["Printer", "call", "spell", "write"]


def call(function: str, *arguments: str, **keywords: str | None) -> str:
    """Format a call, leaving out the keywords that are None."""
    named = [f"{name}={value}" for name, value in keywords.items() if value is not None]
    return f"{function}({', '.join([*arguments, *named])})"


class Printer:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.lines: list[Line] = []
        self.depth = 0
        self.imports: dict[str, str] = {}
        """The dialects that were used, with their prefixes."""
        self.module: IRModule | None = None
        self.module_name = options.name or "Module"
        self.members: dict[str, str] = {}
        """The name that each of the module's functions has in its class."""
        self.names = self.new_names()
        self.declarations: list[str] = []
        """Statements that declare the free symbols met so far."""
        self.uses_module = False
        """The Relax function being written has mentioned `cls`."""
        self.in_signature = False
        """Python evaluates the text being printed before any of the function's names exist."""
        self.in_size = False
        """Relax's sizes are all int64, so a number beside one needs no dtype."""
        self._underlined = {id(node) for node in options.obj_to_underline or ()}
        self._notes = {id(node): note for node, note in (options.obj_to_annotate or {}).items()}
        self._pending_notes: list[str] = []

    def new_names(self) -> Names:
        prefixes = self.options.ir_prefix, self.options.tir_prefix, self.options.relax_prefix
        return Names([*prefixes, self.module_name, "cls", "range", "float"])

    def qualified(self, dialect: str, name: str) -> str:
        """Format a name of a dialect, such as `T.grid`."""
        prefix = self.imports[dialect] = getattr(self.options, f"{dialect}_prefix")
        return f"{prefix}.{name}"

    def marked(self, text: str, *nodes: Any) -> str:
        """Underline or annotate a text, if that was asked for one of the nodes that it shows."""
        if self._notes:
            self._pending_notes += [self._notes[id(n)] for n in nodes if id(n) in self._notes]
        if self._underlined and any(id(node) in self._underlined for node in nodes):
            return underlined(text)
        return text

    def is_marked(self, node: Any) -> bool:
        return id(node) in self._underlined or id(node) in self._notes

    def line(self, text: str, *nodes: Any) -> None:
        text = self.marked(text, *nodes)
        if self._pending_notes:
            text += "  # " + " ".join("; ".join(self._pending_notes).split())
            self._pending_notes = []
        self.lines.append(Line(self.depth, text))

    @contextmanager
    def indented(self) -> Iterator[None]:
        self.depth += 1
        with self.names.scope():
            yield
        self.depth -= 1

    def declare_at(self, position: int) -> None:
        """Put the declarations of the free symbols before this line."""
        self.lines[position:position] = [Line(self.depth, text) for text in self.declarations]
        self.declarations = []

    def text(self, value: Any, level: int = Level.OR) -> str:
        return self.marked(spell(value, self).at(level), value)

    def texts(self, values: Iterable[Any]) -> list[str]:
        return [self.text(value) for value in values]

    def tuple_text(self, values: Iterable[Any]) -> str:
        items = self.texts(values)
        return f"({', '.join(items)}{',' * (len(items) == 1)})"


@singledispatch
def spell(value: Any, printer: Printer) -> Text:
    """Give a value as an expression."""
    match value:
        case str():
            return Text(quote(value))
        case float() if not math.isfinite(value):
            return Text(f'float("{value}")')
        case tuple() | list():
            return Text(f"[{', '.join(printer.texts(value))}]")
        case Mapping():
            pairs = (f"{printer.text(key)}: {printer.text(item)}" for key, item in value.items())
            return Text(f"{{{', '.join(pairs)}}}")
        case GlobalVar(name):
            return Text(call(printer.qualified("ir", "GlobalVar"), quote(name)))
        case Op(name):
            return Text(f"Op({name})")
        case Node():
            parts = {name: printer.text(getattr(value, name)) for name in value.structure}
            return Text(call(type(value).__name__, **parts))
    return Text(repr(value))


@singledispatch
def write(value: Any, printer: Printer, name: str | None = None) -> None:
    """Add the lines of a value on its own. A module gives each of its functions a name."""
    printer.line(printer.text(value))
    if printer.options.verbose_expr:
        printer.declare_at(0)
    else:
        printer.imports.clear()


@write.register
def _module(module: IRModule, printer: Printer, name: str | None = None) -> None:
    printer.module = module
    names = printer.new_names()
    functions = {key.name_hint: function for key, function in module.functions_items()}
    printer.members = {key: names.fresh(key) for key in functions}
    printer.line(f"@{printer.qualified('ir', 'ir_module')}")
    printer.line(f"class {printer.module_name}:", module)
    with printer.indented():
        if module.attrs:
            printer.line(call(printer.qualified("ir", "module_attrs"), printer.text(module.attrs)))
        elif not functions:
            printer.line("pass")
        for index, (key, function) in enumerate(functions.items()):
            if index or module.attrs:
                printer.line("")
            outer, printer.names = printer.names, printer.new_names()
            write(function, printer, key)
            printer.names = outer

"""Where the parsing of Relax starts: functions and macros."""

from __future__ import annotations

from typing import Any

from ...error import DiagnosticError
from ...relax import Function
from ..parser import FunctionDecorator, ModuleParser, ScriptDecorator, current_parser
from ..scope import Scopes
from ..source import Definition
from .builder import ScriptBuilder
from .parser import RelaxParser

__all__ = ["Macro", "active_parser", "function", "macro"]


def active_parser(what: str) -> RelaxParser:
    parser = current_parser()
    if not isinstance(parser, RelaxParser):
        raise DiagnosticError(f"`{what}` works only inside an `R.function`")
    return parser


def _parse_function(
    definition: Definition,
    module: ModuleParser | None,
    *,
    pure: bool = True,
    private: bool = False,
    check_well_formed: bool = True,
    name: str | None = None,
) -> Function:
    """Parse a function as Relax.

    `pure=False` allows effects, and `private` leaves out the `global_symbol`. The printer uses
    `name` for one that is no Python identifier.
    """
    tree = definition.tree
    name = name or tree.name
    builder = ScriptBuilder(module, check_well_formed=check_well_formed)
    parser = RelaxParser(definition.source, Scopes(definition.captured), builder)
    with parser.active(tree):
        attributes = {} if private else {"global_symbol": name}
        return parser.function(tree, attributes, pure=pure, name=name)


class Macro:
    """Statements to paste wherever it is called. The call's value is what they return."""

    def __init__(self, definition: Definition, *, hygienic: bool = True) -> None:
        self.definition = definition
        self.hygienic = hygienic

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        tree = self.definition.tree
        caller = active_parser(tree.name)
        scopes = Scopes(self.definition.captured) if self.hygienic else caller.scopes
        parser = RelaxParser(self.definition.source, scopes, caller.builder)
        with scopes.nested():
            parser.pass_arguments(parser.signature(tree.args), arguments, keywords)
            caller.builder.end_statement()
            with parser.active(tree):
                parser.statements(tree.body)
        return parser.returned.value if parser.returned else None


def _define_macro(definition: Definition, *, hygienic: bool = True) -> Macro:
    """Define a `Macro`. It sees the names where it is defined, or if not hygienic the caller's."""
    return Macro(definition, hygienic=hygienic)


function = FunctionDecorator(_parse_function)
macro = ScriptDecorator(_define_macro)

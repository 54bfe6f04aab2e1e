"""Where the parsing of TIR starts: functions, macros and fragments."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from ... import tir
from ...error import DiagnosticError
from ...node import Node
from ...tir import Buffer, PrimFunc, Var
from ...traversal import find
from ..parser import FunctionDecorator, ModuleParser, ScriptDecorator, current_parser
from ..scope import Scopes
from ..source import Definition, Source
from . import values
from .frames import Builder, Frame, FunctionFrame
from .parser import TirParser

__all__ = ["Macro", "macro", "parse_fragment", "prim_func", "undefined_variables"]


def _parse_function(
    definition: Definition,
    module: ModuleParser | None,
    *,
    private: bool = False,
    check_well_formed: bool = True,
    s_tir: bool = True,
    name: str | None = None,
    root_block: bool = True,
) -> PrimFunc:
    """Parse a function as TIR.

    `private` leaves out the `global_symbol`, and `check_well_formed=False` allows variables that
    nothing defines. The printer uses `name` for one that is no Python identifier, and
    `root_block=False` for a function whose blocks have no root.
    """
    tree, source = definition.tree, definition.source
    frame = FunctionFrame(span=source.span(tree))
    parser = TirParser(source, Scopes(definition.captured), module, Builder(frame))
    with parser.active(tree), parser.builder.active(), parser.scopes.nested():
        if not private:
            frame.annotations["global_symbol"] = name or tree.name
        _parse_signature(parser, definition, frame)
        if module:
            module.signatures[name or tree.name] = frame.function()
        parser.statements(tree.body)
        function = frame.function(root_block=root_block)
        if check_well_formed and (undefined := undefined_variables(function)):
            raise DiagnosticError(
                f"nothing gives `{undefined[0].name}` a value\n"
                "Make it a parameter, or use it in the shape of a parameter's buffer.",
                undefined[0].span,
            )
        return function


def _parse_signature(parser: TirParser, definition: Definition, frame: FunctionFrame) -> None:
    tree = definition.tree
    listed = tree.args
    for extra in (listed.vararg, listed.kwarg, *listed.kwonlyargs, *listed.defaults):
        if extra:
            raise parser.error(extra, "a kernel's parameters are positional, with no defaults")
    parameters = [*listed.posonlyargs, *listed.args]
    names = {parameter.arg for parameter in parameters}
    if len(names) < len(parameters):
        raise DiagnosticError("two parameters have the same name")
    parser.declarations = {
        name: node for node in reversed(tree.body) for name in _declared(node) if name not in names
    }
    # Scalars come first, since a shape may use one that stands later.
    annotations = {parameter: _annotation(parser, parameter) for parameter in parameters}
    variables = {}
    for parameter in sorted(
        parameters, key=lambda p: not isinstance(annotations[p], ast.Attribute)
    ):
        annotation = annotations[parameter]
        with parser.active(annotation):
            used = {node.id for node in ast.walk(annotation) if isinstance(node, ast.Name)}
            parser.declare_early(sorted(name for name in used if name not in parser.scopes))
            given = None if used & names else definition.annotations.get(parameter.arg)
            if given is None or (isinstance(given, Buffer) and not _is_constant(given)):
                given = parser.evaluate(annotation)
            if isinstance(given, Buffer):
                value: Var | Buffer = _copied(given)
                variables[parameter] = Var(f"{parameter.arg}_handle", "handle")
                frame.buffers[variables[parameter]] = value  # type: ignore[assignment]
            else:
                kind = type(given) if isinstance(given, Var) else Var
                value = variables[parameter] = kind("", values.as_type(given))
            parser.introduce(parameter.arg, value, parameter)
    frame.parameters = [variables[parameter] for parameter in parameters]
    if tree.returns:
        with parser.active(tree.returns):
            frame.return_type = values.as_type(parser.evaluate(tree.returns))


def _annotation(parser: TirParser, parameter: ast.arg) -> ast.expr:
    match parameter.annotation:
        case None:
            raise parser.error(
                parameter,
                f"the parameter `{parameter.arg}` has no type\n"
                "Annotate it with `T.Buffer(shape, dtype)`, `T.handle`, `T.int32` or the like.",
            )
        case ast.Constant(str(text)) as quoted:
            with parser.active(quoted):
                return parser.quoted(text)
        case annotation:
            return annotation


def _declared(node: ast.stmt) -> Any:
    """List the names of a statement such as `m, n = T.int64(), T.int64()`."""
    if not isinstance(node, ast.Assign):
        return []
    calls = node.value.elts if isinstance(node.value, ast.Tuple) else [node.value]
    if not all(isinstance(call, ast.Call) and not call.args for call in calls):
        return []
    return [part.id for part in ast.walk(node.targets[0]) if isinstance(part, ast.Name)]


def _is_constant(buffer: Buffer) -> bool:
    return all(isinstance(size, tir.IntImm) for size in (*buffer.shape, *buffer.strides))


def _copied(buffer: Buffer) -> Buffer:
    """Give a parameter a buffer of its own, since one description may annotate several."""
    offset = buffer.elem_offset
    if isinstance(offset, Var) and offset.name.endswith("_elem_offset"):
        offset = offset.renamed("_elem_offset")
    return buffer.replace(name="", data=buffer.data.renamed(""), elem_offset=offset)


def undefined_variables(function: PrimFunc) -> list[Var]:
    """List the variables that no parameter, binding or buffer match defines."""
    matched = list(function.buffer_map.values())
    defined: set[Node] = set(tir.defined_symbols(function))
    for block in find(function, tir.Block):
        matched += [match.buffer for match in block.match_buffers]
        defined.update(buffer.data for buffer in block.alloc_buffers)
    for buffer in matched:
        defined.update(tir.variables_in(buffer))
    return [name for name in dict.fromkeys(tir.variables_in(function)) if name not in defined]


class Macro:
    """Statements to paste wherever it is called. Arguments stand for their expressions."""

    def __init__(self, definition: Definition, *, hygienic: bool = True) -> None:
        self.definition = definition
        self.hygienic = hygienic

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        tree, caller = self.definition.tree, current_parser()
        if not isinstance(caller, TirParser):
            raise DiagnosticError(f"the macro `{tree.name}` works only inside a `T.prim_func`")
        scopes = Scopes(self.definition.captured) if self.hygienic else caller.scopes
        parser = TirParser(self.definition.source, scopes, caller.module, caller.builder)
        parser.in_macro = True
        with scopes.nested():
            parser.pass_arguments(parser.signature(tree.args), arguments, keywords)
            with parser.active(tree):
                last = tree.body[-1]
                if not isinstance(last, ast.Return):
                    return parser.statements(tree.body)
                parser.statements(tree.body[:-1])
                return last.value and parser.evaluate(last.value)


def _define_macro(definition: Definition, *, hygienic: bool = True) -> Macro:
    """Define a `Macro`. It sees the names where it is defined, or if not hygienic the caller's."""
    return Macro(definition, hygienic=hygienic)


def parse_fragment(source: Source, names: Mapping[str, Any]) -> Node:
    """Parse statements outside a function, or declarations and then one expression."""
    *leading, last = source.statements
    frame = Frame(span=source.span(last))
    parser = TirParser(source, Scopes(names), None, Builder(frame))
    with parser.active(last), parser.builder.active():
        parser.statements(leading)
        if frame.items or not isinstance(last, ast.Expr):
            parser.statements([last])
        elif isinstance(value := parser.evaluate(last.value), Node):
            return value
        elif isinstance(value, int | float | str):
            return tir.as_expr(value)
        else:
            parser.perform(last.value, value)
        return frame.body()


prim_func = FunctionDecorator(_parse_function)
macro = ScriptDecorator(_define_macro)

"""Scripts given as text."""

from __future__ import annotations
import __future__

import ast
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any

from ..error import DiagnosticError
from ..expr import BaseFunc
from ..module import IRModule
from ..traversal import deep_recursion
from .evaluator import Evaluator, diagnostic
from .parser import ScriptDecorator, ir_module
from .scope import Scopes
from .source import SOURCE_GLOBAL, Definition, Source

__all__ = ["parse_text", "run_script"]


def parse_text(
    text: str,
    names: Mapping[str, Any],
    parse_fragment: Callable[[Source, Mapping[str, Any]], Any],
    check_well_formed: bool = True,
) -> Any:
    """Run a script's top level, and give the last function or module that it defines.

    Text with no `def` or `class` is a fragment: some statements, or an expression.
    """
    with deep_recursion():
        source = Source("<script>", text)
    if not source.statements:
        raise DiagnosticError("the script is empty")
    if not any(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in source.statements):
        return parse_fragment(source, names)
    runner = _Runner(source, {"__name__": "<script>", **names}, check_well_formed)
    values = [runner.run(node, runner.globals) for node in source.statements]
    programs = [value for value in values if isinstance(value, BaseFunc | IRModule)]
    if not programs:
        raise DiagnosticError(
            "the script defines no function or module\nAdd "
            "`@T.prim_func`, `@R.function` or `@I.ir_module`.",
            source.span(source.statements[-1]),
        )
    return programs[-1]


def run_script(source: Source, names: Mapping[str, Any]) -> dict[str, Any]:
    """Run a script's top level, and give all the names that it ends with."""
    runner = _Runner(source, {"__name__": "<script>", **names}, check_well_formed=True)
    for node in source.statements:
        runner.run(node, runner.globals)
    return runner.globals


class _Runner:
    """Runs plain Python, but keeps script functions from its compiler, which limits nesting."""

    def __init__(self, source: Source, names: dict[str, Any], check_well_formed: bool) -> None:
        self.source = source
        self.globals = {**names, SOURCE_GLOBAL: source}
        self.check_well_formed = check_well_formed

    def run(self, node: ast.stmt, namespace: dict[str, Any]) -> Any:
        try:
            return self._run(node, namespace)
        except Exception as error:
            report = diagnostic(error, self.source.span(node))
            raise report from report.__cause__

    def _run(self, node: ast.stmt, namespace: dict[str, Any]) -> Any:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            visible = ChainMap(namespace, self.globals)
            evaluator = Evaluator(self.source, Scopes(visible))
            decorators = [evaluator.evaluate(decorator) for decorator in node.decorator_list]
            if isinstance(node, ast.ClassDef):
                members = {"__qualname__": node.name}
                for member in node.body:
                    self.run(member, members)
                decorate = decorators.pop() if decorators else ir_module
                options = {} if self.check_well_formed else {"check_well_formed": False}
                value = decorate(type(node.name, (), members), **options)
                return self._publish(node.name, value, decorators, namespace)
            if decorators and isinstance(decorate := decorators.pop(), ScriptDecorator):
                if not self.check_well_formed and "check_well_formed" in decorate.known_options:
                    decorate = decorate(check_well_formed=False)
                definition = Definition(self.source, node, visible)
                value = decorate.apply(definition, in_class=namespace is not self.globals)
                return self._publish(node.name, value, decorators, namespace)
        flags = __future__.annotations.compiler_flag
        code = compile(ast.Module([node], []), self.source.name, "exec", flags)
        exec(code, self.globals, namespace)
        return None

    @staticmethod
    def _publish(name: str, value: Any, decorators: list[Any], namespace: dict[str, Any]) -> Any:
        for decorate in reversed(decorators):
            value = decorate(value)
        namespace[name] = value
        return value

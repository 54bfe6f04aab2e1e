"""What the parsers of all dialects share: statement dispatch, decorators and modules."""

from __future__ import annotations

import ast
import inspect
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count, islice
from typing import Any

from ..base import fingerprint
from ..error import DiagnosticError
from ..expr import BaseFunc, GlobalVar
from ..module import IRModule
from ..tir.limits import MOST_COPIES
from ..traversal import deep_recursion
from .evaluator import Evaluator, diagnostic
from .scope import Scopes
from .source import Definition, Source

__all__ = [
    "FunctionDecorator",
    "MetaValue",
    "ModuleParser",
    "Parser",
    "PendingFunction",
    "ScriptDecorator",
    "current_parser",
    "ir_module",
    "meta_var",
    "module_attrs",
]

_current: ContextVar[Parser | None] = ContextVar("parser", default=None)
_ATTRIBUTES = "__module_attrs__"


def current_parser() -> Parser | None:
    return _current.get()


@dataclass(frozen=True)
class MetaValue:
    value: Any


def meta_var(value: Any) -> Any:
    """Name a value for the parser alone. Each use of the name stands for the value itself."""
    return MetaValue(value) if current_parser() else value


class Parser(Evaluator):
    """The base of a dialect's parser, which gives statements their meaning."""

    def __init__(self, source: Source, scopes: Scopes, module: ModuleParser | None) -> None:
        super().__init__(source, scopes)
        self.module = module
        outer = current_parser()
        self.copies: int = outer.copies if outer else 1
        """How often the enclosing loops repeat a statement, including those around a macro call."""

    @contextmanager
    def active(self, node: ast.AST) -> Iterator[None]:
        """Make this the current parser, and report errors that have no span at `node`."""
        token = _current.set(self)
        self.place = node
        try:
            with deep_recursion():
                yield
        except Exception as error:
            report = diagnostic(error, self.source.span(node))
            raise report.with_traceback(None) from report.__cause__
        finally:
            _current.reset(token)

    def statement(self, node: ast.stmt) -> None:
        raise NotImplementedError

    def statements(self, nodes: Iterable[ast.stmt]) -> None:
        for node in nodes:
            try:
                self.statement(node)
            except Exception as error:
                report = diagnostic(error, self.source.span(node))
                raise report from report.__cause__

    def unrolled(self, source: ast.expr, sequence: Iterable[Any]) -> Iterator[Any]:
        """Give the items for a loop that runs while parsing. The sequence may be endless."""
        outer = self.copies
        items = list(islice(sequence, MOST_COPIES // outer + 1))
        if outer * len(items) > MOST_COPIES:
            raise self.error(
                source,
                f"this loop copies its body more than {MOST_COPIES:,} times, which is the limit\n"
                "It is unrolled while parsing. A kernel's loop over `range` or `T.serial` is not.",
            )
        self.copies *= len(items)
        yield from items
        self.copies = outer

    def operand(self, node: ast.expr) -> Any:
        value = super().operand(node)
        return value.value if isinstance(value, MetaValue) else value

    def quoted(self, text: str) -> ast.expr:
        """Parse an expression in a string, placing all of it at the call being evaluated."""
        try:
            tree = ast.parse(text.strip(), mode="eval").body
        except SyntaxError:
            raise DiagnosticError(f"{text!r} is not an expression") from None
        for part in ast.walk(tree):
            ast.copy_location(part, self.place)
        return tree

    def size(self, tree: ast.expr) -> Any:
        """Evaluate a size that was given as a string. A dialect first declares its new names."""
        return self.evaluate(tree)

    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if function is not meta_var:
            arguments = [item.value if isinstance(item, MetaValue) else item for item in arguments]
        return super().call(function, arguments, keywords)


class ScriptDecorator:
    """A decorator, bare or with options, that reads a function's source and never runs it."""

    def __init__(self, build: Callable[..., Any], **options: Any) -> None:
        self.build = build
        self.options = options
        self.known_options = list(build.__kwdefaults__ or ())
        self.__doc__ = build.__doc__

    def __call__(self, func: Any = None, **options: Any) -> Any:
        if unknown := options.keys() - set(self.known_options):
            known = ", ".join(self.known_options)
            raise DiagnosticError(f"there is no option `{min(unknown)}`\nThe options are {known}.")
        configured = type(self)(self.build, **{**self.options, **options})
        if func is None:
            return configured
        definition = Definition.of(func)
        # The class's other functions do not exist yet.
        owner = func.__qualname__.rpartition(".")[0]
        caller = inspect.currentframe()
        in_class = caller and caller.f_back and caller.f_back.f_locals.get("__qualname__") == owner
        return configured.apply(definition, in_class=bool(in_class))

    def apply(self, definition: Definition, *, in_class: bool) -> Any:
        return self.build(definition, **self.options)


class FunctionDecorator(ScriptDecorator):
    """A dialect's decorator. `build(definition, module, *, name=None, ...)` gives the function."""

    def apply(self, definition: Definition, *, in_class: bool) -> Any:
        name = self.options.get("name") or definition.tree.name
        pending = PendingFunction(name, definition, partial(self.build, **self.options))
        return pending if in_class else pending.alone


@dataclass
class PendingFunction:
    """A function in a class body. `ir_module` parses it, or else its first use does."""

    name: str
    definition: Definition
    build: Callable[..., BaseFunc]

    @cached_property
    def alone(self) -> BaseFunc:
        return self.build(self.definition, None)

    def __get__(self, instance: object, owner: type | None = None) -> BaseFunc:
        return self.alone

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.alone, name)


class _ModuleName:
    """What the class's name means inside its functions."""

    def __init__(self, members: dict[str, Any]) -> None:
        self.__members = members

    def __getattr__(self, name: str) -> Any:
        if name not in self.__members:
            known = ", ".join(f"`{member}`" for member in self.__members)
            raise DiagnosticError(f"the module has no function `{name}`; it has {known}")
        return self.__members[name]


class ModuleParser:
    """Parses a class's functions, each when it is first needed, so that any may call any other."""

    def __init__(self, class_name: str, namespace: Mapping[str, Any]) -> None:
        self.signatures: dict[str, BaseFunc] = {}
        """A dialect puts a function with no body here before it parses the body."""
        self._functions: dict[str, BaseFunc | PendingFunction] = {}
        self._started: set[str] = set()
        self._added: dict[str, str] = {}
        members: dict[str, Any] = {}
        for key, value in namespace.items():
            value = value.__func__ if isinstance(value, staticmethod) else value
            if isinstance(value, BaseFunc | PendingFunction):
                name = value.name if isinstance(value, PendingFunction) else key
                self._functions[name] = value
                members[key] = GlobalVar(name)
            elif not key.startswith("__"):
                members[key] = value
        self._names = {class_name: _ModuleName(members)}
        self._variables = {
            value.name_hint: value for value in members.values() if isinstance(value, GlobalVar)
        }

    def __contains__(self, name: str) -> bool:
        return name in self._functions

    def add(self, name_hint: str, function: BaseFunc) -> GlobalVar:
        """Add a function that a script made, under a free name, unless it made an equal one."""
        names = (f"{name_hint}{number or ''}" for number in count())
        name = self._added.setdefault(
            fingerprint(function), next(name for name in names if name not in self)
        )
        self._functions.setdefault(name, function)
        return self._variables.setdefault(name, GlobalVar(name))

    def function(self, name: str) -> BaseFunc:
        """Give a function, or only its signature while its own body is being parsed."""
        if name not in self._functions:
            raise DiagnosticError(f"the module has no function `{name}`")
        found = self._functions[name]
        if isinstance(found, BaseFunc):
            return found
        if name in self._started:
            return self.signatures[name]
        self._started.add(name)
        captured: Any = found.definition.captured
        definition = replace(found.definition, captured=ChainMap(self._names, captured))
        parsed = self._functions[name] = found.build(definition, self)
        return parsed

    def parse(self, attributes: Mapping[str, Any] | None) -> IRModule:
        for name in list(self._functions):  # Parsing one may add others.
            self.function(name)
        functions = {self._variables[name]: self.function(name) for name in self._functions}
        return IRModule(functions, attributes)


def ir_module(mod: Any = None, check_well_formed: bool = True, s_tir: bool = True) -> Any:
    """Make an `IRModule` of a class of script functions."""
    if mod is None:
        return partial(ir_module, check_well_formed=check_well_formed)
    if not isinstance(mod, type):
        raise DiagnosticError(f"`ir_module` decorates a class, not {mod!r}")
    namespace = dict(vars(mod))
    for key, value in namespace.items():
        if isinstance(value, PendingFunction) and not check_well_formed:
            namespace[key] = replace(value, build=partial(value.build, check_well_formed=False))
    return ModuleParser(mod.__name__, namespace).parse(namespace.get(_ATTRIBUTES))


def module_attrs(attrs: Mapping[str, Any]) -> None:
    """Add attributes to the module whose class body makes this call."""
    frame = inspect.currentframe()
    assert frame and frame.f_back
    namespace = frame.f_back.f_locals
    if "__qualname__" not in namespace:
        raise DiagnosticError("`module_attrs` belongs directly in the class of an `ir_module`")
    namespace[_ATTRIBUTES] = {**namespace.get(_ATTRIBUTES, {}), **attrs}

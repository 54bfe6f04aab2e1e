"""Globals, closures and imports, and the functions that the evaluated code defines."""

from __future__ import annotations

import builtins
import operator
import sys
from typing import TYPE_CHECKING, Any

from ..errors import Unsupported
from ..sources import Recipe
from . import primitives
from .objects import Function
from .protocols import protocol

if TYPE_CHECKING:
    from .evaluator import Evaluator


@protocol(primitives.load_global)
def _load_global(evaluator: Evaluator, function: Function, name: str) -> Any:
    inputs = evaluator.inputs
    if function.is_trusted:
        return function.scope.get(name, vars(builtins).get(name))
    if name in function.scope:
        return inputs.value(inputs.read(operator.getitem, function.scope, name), name)
    inputs.guarded(inputs.read(operator.contains, function.scope, name))
    if name not in vars(builtins):
        raise NameError(f"name {name!r} is not defined")
    return inputs.value(inputs.read(operator.getitem, vars(builtins), name), name)


@protocol(primitives.import_name)
def _import(evaluator: Evaluator, function: Function, name: str, level: int, names: Any) -> Any:
    """A first import runs code, so it is made now only if Python would surely make it."""
    if not level and name not in sys.modules and evaluator.is_conditional:
        raise Unsupported(f"`{name}` is first imported in a loop or under a condition")
    return builtins.__import__(name, function.scope, None, names, level)


@protocol(primitives.closure_cell)
def _closure_cell(evaluator: Evaluator, function: Function, place: int) -> Any:
    if function.source is None:
        return function.part("__closure__")[place]
    inputs = evaluator.inputs
    cells = inputs.read(getattr, function.source, "__closure__")
    return inputs.value(inputs.read(operator.getitem, cells, place))


@protocol(primitives.make_function)
def _make_function(evaluator: Evaluator, parent: Function, code: Any, *parts: Any) -> Function:
    named = dict(zip(("__defaults__", "__kwdefaults__", "__closure__"), parts, strict=True))
    function = Function(code, parent.scope, named.__getitem__, None, parent.is_trusted, parts)
    function.recipe = Recipe(primitives.make_function, [parent, code, *parts])
    return function

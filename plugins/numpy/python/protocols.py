"""Attributes, items, types, identity and iteration, on any value of the evaluator's.

Each function here may give NotImplemented, and the call then goes on to the table of functions.
"""

from __future__ import annotations

import builtins
import inspect
import operator
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ....ir import te
from ....ir.tir.truth import is_describing
from ..arrays.tensors import as_tensor, call_te, from_te, is_described, is_weak
from ..arrays.values import Array, Scalar, Value, attribute_of
from ..errors import Boundary, Unsupported
from ..program.builder import index
from ..sources import Recipe
from . import primitives
from .bytecode import OPERATORS
from .inputs import package_of
from .objects import Deferred, External, Function, Maybe, Method
from .sequences import Cursor, Iterable, Range, items_of, listed

if TYPE_CHECKING:
    from .evaluator import Evaluator

__all__ = ["PROTOCOLS", "contents", "special_method"]

PROTOCOLS: dict[Any, Callable[..., Any]] = {}
_LONGEST_READ = 256
_MISSING: Any = object()


def _protocol(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(body: Callable[..., Any]) -> Callable[..., Any]:
        PROTOCOLS.update(dict.fromkeys(functions, body))
        return body

    return register


def contents(evaluator: Evaluator, value: Any, *, strictly: bool = False) -> Any:
    """Give a copy of a list or a dictionary from outside. `strictly` lists all else that it can."""
    inputs = evaluator.inputs
    if isinstance(value, External) and type(value.example) in (list, tuple, dict):
        if not inputs.guarded(inputs.read(_is_short, value.source)):
            raise Unsupported(
                f"a long {type(value.example).__name__} cannot be read here\nUse an array."
            )
        if type(value.example) is not dict:
            return type(value.example)(
                contents(evaluator, each) for each in inputs.items(value.source)
            )
        keys = inputs.guarded(inputs.read(tuple, value.source))
        return {key: inputs.value(inputs.read(operator.getitem, value.source, key)) for key in keys}
    if strictly and isinstance(value, Iterable | Array):
        return listed(value)
    return value


def _is_short(container: Any) -> bool:
    return len(container) <= _LONGEST_READ


def _is_object(evaluator: Evaluator, value: Any) -> bool:
    """Tell whether a value is an instance of a class that may have Python methods."""
    return isinstance(value, External) or id(value) in evaluator.heap.instances


@_protocol(type)
def _type(evaluator: Evaluator, value: Any) -> Any:
    if isinstance(value, Array | Scalar):
        return value.kind
    if isinstance(value, External | Function | Range):
        return (
            type(value.example)
            if isinstance(value, External)
            else range
            if isinstance(value, Range)
            else FunctionType
        )
    if isinstance(value, Value):
        raise Unsupported("the type of a value is known only at run time")
    return type(value)


@_protocol(isinstance)
def _isinstance(evaluator: Evaluator, value: Any, kinds: Any) -> bool:
    return issubclass(_type(evaluator, value), kinds) or (
        isinstance(value, Array) and issubclass(te.Tensor, kinds)
    )


@_protocol(callable)
def _callable(evaluator: Evaluator, value: Any) -> bool:
    return isinstance(value, Method) or any(
        "__call__" in vars(e) for e in _type(evaluator, value).__mro__
    )


def special_method(evaluator: Evaluator, value: Any, name: str) -> Method | None:
    """Give a method that an object's class has written in Python."""
    if _is_object(evaluator, value):
        kind = _type(evaluator, value)
        if isinstance(inspect.getattr_static(kind, name, None), FunctionType):
            return Method(_getattr(evaluator, kind, name), value, name)
    return None


@_protocol(primitives.load_global)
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


@_protocol(primitives.import_name)
def _import_name(
    evaluator: Evaluator, function: Function, name: str, level: int, names: Any
) -> Any:
    return builtins.__import__(name, function.scope, None, names, level)


@_protocol(primitives.closure_cell)
def _closure_cell(evaluator: Evaluator, function: Function, place: int) -> Any:
    if function.source is None:
        return function.part("__closure__")[place]
    inputs = evaluator.inputs
    return inputs.value(
        inputs.read(operator.getitem, inputs.read(getattr, function.source, "__closure__"), place)
    )


@_protocol(primitives.make_function)
def _make_function(evaluator: Evaluator, parent: Function, code: Any, *parts: Any) -> Function:
    named = dict(zip(("__defaults__", "__kwdefaults__", "__closure__"), parts, strict=True))
    function = Function(code, parent.scope, named.__getitem__, None, parent.is_trusted, parts)
    function.recipe = Recipe(primitives.make_function, [parent, code, *parts])
    return function


@_protocol(primitives.call_unpacked)
def _call_unpacked(
    evaluator: Evaluator, function: Any, arguments: Any, keywords: Any = None
) -> Any:
    named = contents(evaluator, keywords) if keywords is not None else {}
    return evaluator.builder.call(function, *contents(evaluator, arguments, strictly=True), **named)


@_protocol(getattr)
def _getattr(evaluator: Evaluator, owner: Any, name: str, default: Any = _MISSING) -> Any:
    inputs = evaluator.inputs
    if default is not _MISSING and not _hasattr(evaluator, owner, name):
        return default
    if isinstance(owner, Maybe):
        return _getattr(evaluator, evaluator.present(owner), name)
    if isinstance(owner, Array) and not hasattr(np.ndarray, name):
        return from_te(getattr(as_tensor(owner), name))
    if isinstance(owner, Array | Scalar):
        found = attribute_of(owner, name)
        return Method(found.args[0], owner, name) if isinstance(found, partial) else found
    if isinstance(owner, CellType):
        return evaluator.bound(owner.cell_contents, "of a closure")
    if _is_object(evaluator, owner):
        return _attribute(evaluator, owner, name)
    if isinstance(owner, Value):
        raise Unsupported(f"the attribute `{name}` is known only at run time")
    if isinstance(owner, ModuleType | type) and not any(
        e.function.is_trusted for e in evaluator.frames[-1:]
    ):
        return inputs.value(inputs.read(getattr, owner, name), name)
    if isinstance(owner, tuple) and isinstance(
        inspect.getattr_static(type(owner), name, None), FunctionType | property
    ):
        return _attribute(evaluator, owner, name)
    return (
        from_te(getattr(owner, name))
        if package_of(type(owner)) == "tirjit"
        else getattr(owner, name)
    )


def _attribute(evaluator: Evaluator, owner: Any, name: str) -> Any:
    """Look an attribute up as Python does, and follow what runs Python code."""
    inputs, kind = evaluator.inputs, _type(evaluator, owner)
    member = inspect.getattr_static(kind, name, _MISSING)
    if isinstance(member, property) and package_of(member.fget) not in ("numpy", "scipy"):
        return evaluator.builder.call(
            inputs.value(inputs.read(getattr, inputs.read(getattr, kind, name), "fget")), owner
        )
    if isinstance(owner, External):
        if (owner.source, name) in evaluator.heap.assigned:
            return evaluator.heap.assigned[owner.source, name]
        is_plain = inspect.getattr_static(owner.example, name, _MISSING) is not _MISSING
        if not is_plain or isinstance(kind.__getattribute__, FunctionType):
            inputs.guarded(inputs.read(_has_plain_attribute, owner.source, name))
            raise Unsupported(f"the attribute `{name}` is missing, or is computed")
        return inputs.value(inputs.read(getattr, owner.source, name), name)
    if name in getattr(owner, "__dict__", ()) or isinstance(member, MemberDescriptorType):
        return object.__getattribute__(owner, name)
    found = _getattr(evaluator, kind, name)
    return Method(found, owner, name) if isinstance(member, FunctionType) else found


def _has_plain_attribute(owner: Any, name: str) -> bool:
    return inspect.getattr_static(owner, name, _MISSING) is not _MISSING


@_protocol(hasattr)
def _hasattr(evaluator: Evaluator, owner: Any, name: str) -> bool:
    inputs = evaluator.inputs
    if isinstance(owner, External):
        is_set = (owner.source, name) in evaluator.heap.assigned
        return is_set or bool(inputs.guarded(inputs.read(hasattr, owner.source, name)))
    if isinstance(owner, ModuleType | type):
        return bool(inputs.guarded(inputs.read(hasattr, owner, name)))
    if isinstance(owner, Value):
        return hasattr(_type(evaluator, owner), name)
    return _has_plain_attribute(owner, name)


@_protocol(setattr)
def _setattr(evaluator: Evaluator, owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, Array) and name in ("real", "imag"):
        attribute_of(owner, name)[...] = value
    elif (method := special_method(evaluator, owner, "__setattr__")) is not None:
        method(name, value)
    else:
        _set_plainly(evaluator, owner, name, value)


@_protocol(object.__setattr__)
def _set_plainly(evaluator: Evaluator, owner: Any, name: str, value: Any) -> None:
    kind = _type(evaluator, owner)
    member = inspect.getattr_static(kind, name, None)
    is_cell = kind is CellType
    is_plain = (
        is_cell or isinstance(member, MemberDescriptorType) or not hasattr(type(member), "__set__")
    )
    if not is_plain or not (is_cell or _is_object(evaluator, owner)):
        raise Unsupported(f"the attribute `{name}` cannot be set here")
    if not isinstance(owner, External):
        evaluator.heap.before_change(owner)
        object.__setattr__(owner, name, value)
        return
    can_be_set = is_cell or member is not None or hasattr(owner.example, "__dict__")
    if not can_be_set or not (
        kind.__setattr__ is object.__setattr__ or package_of(kind) == "types" or is_cell
    ):
        raise Unsupported(f"the attribute `{name}` cannot be set here")
    evaluator.heap.assigned[owner.source, name] = value


@_protocol(operator.getitem)
def _getitem(evaluator: Evaluator, owner: Any, key: Any) -> Any:
    inputs = evaluator.inputs
    if isinstance(owner, Array) and (
        is_described(key) or (is_describing() and _is_element(owner, key))
    ):
        return call_te(operator.getitem, [owner, key], {})
    if isinstance(owner, External) and type(owner.example) in (list, tuple, dict):
        if type(key) in (int, str):
            return inputs.value(inputs.read(operator.getitem, owner.source, key))
        return evaluator.builder.call(operator.getitem, contents(evaluator, owner), key)
    if (method := special_method(evaluator, owner, "__getitem__")) is not None:
        return method(key)
    if type(owner) is dict or (isinstance(owner, list | tuple) and not isinstance(key, Value)):
        return owner[key]
    return NotImplemented


def _is_element(array: Array, key: Any) -> bool:
    items = key if isinstance(key, tuple) else [key]
    return all(isinstance(each, int | Scalar) for each in items) and array.tensor is not None


@_protocol(operator.setitem, operator.delitem)
def _setitem(evaluator: Evaluator, owner: Any, key: Any, *value: Any) -> Any:
    if type(owner) in (list, dict):
        evaluator.heap.before_change(owner)
        return owner.__setitem__(key, *value) if value else owner.__delitem__(key)
    if (
        method := special_method(evaluator, owner, "__setitem__" if value else "__delitem__")
    ) is not None:
        return method(key, *value)
    if isinstance(owner, External):
        raise Unsupported(f"a {type(owner.example).__name__} from outside the function is changed")
    return NotImplemented


@_protocol(len)
def _len(evaluator: Evaluator, value: Any) -> Any:
    if isinstance(value, External) and type(value.example) in (list, tuple, dict, set):
        return evaluator.inputs.value(evaluator.inputs.read(len, value.source), "length")
    if (method := special_method(evaluator, value, "__len__")) is not None:
        return method()
    return len(value) if isinstance(value, list | tuple | dict) else NotImplemented


@_protocol(bool)
def _bool(evaluator: Evaluator, value: Any = False) -> Any:
    if isinstance(value, list | tuple | dict | Function | Method):
        return isinstance(value, Value) or bool(value)
    if isinstance(value, Maybe):
        if not isinstance(value.value, tuple):
            raise Unsupported("the truth of a value that may be None is known only at run time")
        return value.is_present if value.value else False
    if not _is_object(evaluator, value):
        return NotImplemented
    if (method := special_method(evaluator, value, "__bool__")) is not None:
        return method()
    if hasattr(kind := _type(evaluator, value), "__bool__"):
        raise Unsupported(f"the truth of a {kind.__name__} is known only at run time")
    return evaluator.builder.call(len, value) != 0 if hasattr(kind, "__len__") else True


@_protocol(operator.not_)
def _not(evaluator: Evaluator, value: Any) -> Any:
    truth = evaluator.builder.call(bool, value)
    return (
        Scalar(~truth.element, truth.dtype, is_python=True)
        if isinstance(truth, Scalar)
        else not truth
    )


@_protocol(operator.is_not)
def _is_not(evaluator: Evaluator, first: Any, second: Any) -> Any:
    return _not(evaluator, _is(evaluator, first, second))


@_protocol(operator.is_)
def _is(evaluator: Evaluator, first: Any, second: Any) -> Any:
    if first is second:
        return True
    for one, other in ((first, second), (second, first)):
        if isinstance(one, Maybe) and other is None:
            return _not(evaluator, one.is_present)
        if isinstance(one, Scalar) and one.kind is bool and type(other) is bool:
            return one == other
    sources = [
        getattr(each, "source", None) if isinstance(each, Value) else None
        for each in (first, second)
    ]
    if None not in sources:
        return evaluator.inputs.guarded(evaluator.inputs.read(operator.is_, *sources))
    if (
        isinstance(first, Value)
        and isinstance(second, Value)
        or any(isinstance(e, Maybe) for e in (first, second))
    ):
        raise Unsupported("whether two objects are one is known only at run time")
    return False


@_protocol(primitives.is_in)
def _is_in(evaluator: Evaluator, item: Any, container: Any) -> Any:
    call, inputs = evaluator.builder.call, evaluator.inputs
    if is_described(item):
        return call_te(bool, [item == 0], {})
    if (
        isinstance(container, External)
        and type(container.example) is dict
        and type(item) in (int, str)
    ):
        return inputs.guarded(inputs.read(operator.contains, container.source, item))
    if isinstance(container := contents(evaluator, container), Array):
        return call(bool, call(np.any, container == item))
    if (
        isinstance(container, dict | str)
        or not isinstance(item, Scalar)
        and not isinstance(container, Value | list | tuple)
    ):
        return item in container
    found = False
    for each in contents(evaluator, container, strictly=True):
        found = call(operator.or_, found, call(bool, call(operator.eq, item, each)))
    return found


@_protocol(iter)
def _iter(evaluator: Evaluator, value: Any) -> Any:
    if isinstance(value, Cursor):
        return value
    if isinstance(value, External) and hasattr(value.example, "__next__"):
        raise Boundary("Python is running this loop")
    if (method := special_method(evaluator, value, "__iter__")) is not None:
        return evaluator.builder.call(iter, method())
    cursor = Cursor(value, items_of(contents(evaluator, value)), index(0))
    cursor.recipe = Recipe(iter, [value])
    return cursor


def _operator(function: Callable[..., Any], evaluator: Evaluator, *operands: Any) -> Any:
    """Follow an operator that a class defines, and leave Python's containers to Python."""
    name = function.__name__.strip("_")
    is_in_place = name.startswith("i") and name != "invert"
    plain = name[1:] if is_in_place else name
    choices = [(operands, name), (operands, plain), (operands[::-1], f"r{plain}")]
    for (first, *others), each in choices:
        if (method := special_method(evaluator, first, f"__{each}__")) is not None:
            if (result := method(*others)) is not NotImplemented:
                return result
    if any(map(is_weak, operands)):
        return call_te(getattr(operator, f"__{plain}__"), operands, {})
    if is_in_place and isinstance(operands[0], External):
        raise Unsupported(
            f"a {type(operands[0].example).__name__} from outside the function is changed"
        )
    if (
        isinstance(operands[0], str)
        and function is operator.mod
        and isinstance(operands[1], Scalar | tuple)
    ):
        if not all(
            isinstance(e, Scalar | int | float | str)
            for e in (operands[1] if isinstance(operands[1], tuple) else operands[1:])
        ):
            raise Unsupported("the text of a value is known only at run time")
        return Deferred(Recipe(function, operands))
    operands = tuple(contents(evaluator, each) for each in operands)
    if any(isinstance(each, list | tuple | dict) for each in operands):
        if not any(
            isinstance(each, Array)
            or isinstance(each, Scalar | np.generic)
            and not getattr(each, "is_python", False)
            and plain != "mul"
            for each in operands
        ):
            evaluator.heap.before_change(operands[0] if is_in_place else None)
            sizes = [
                operator.index(each) if isinstance(each, Scalar) and plain == "mul" else each
                for each in operands
            ]
            return function(*sizes)
    return NotImplemented


for _function in (*OPERATORS.values(), operator.neg, operator.pos, operator.invert):
    _in_place = getattr(operator, f"i{_function.__name__.strip('_')}", None)
    PROTOCOLS.update({e: partial(_operator, e) for e in (_function, _in_place) if e})

"""What a call does: it is computed now, added to the kernel, followed, or handed back."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
import operator
from collections.abc import ItemsView, Mapping, Sequence, ValuesView
from types import (
    BuiltinFunctionType,
    FunctionType,
    GetSetDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import TYPE_CHECKING, Any

import numpy as np

from ....ir.frontend.tracing import leaves
from ..arrays.tensors import call_te, is_described
from ..arrays.values import Array, Scalar, Value
from ..errors import Unsupported
from ..functions.table import implementation_of
from ..sources import Recipe
from . import attributes, containers, lists, names, operators, primitives
from .inputs import package_of
from .objects import Deferred, External, Function, Maybe, Method, trusted
from .packed import Packed, Rows, is_packed
from .protocols import PROTOCOLS, contents, is_container, special_method
from .sequences import Cursor, Iterable

if TYPE_CHECKING:
    from .evaluator import Evaluator

__all__ = ["call"]

_PROTOCOL_FAMILIES = (attributes, containers, lists, names, operators)
_STRUCTURAL = {
    *(primitives.make_tuple, primitives.make_list, primitives.make_set, primitives.make_dict),
    *(primitives.make_keyed_dict, primitives.make_cell, slice, functools.partial),
}
"""They only hold what they are given."""
_ON_CONTAINERS = {tuple, dict, set, frozenset, sorted, primitives.unpack, primitives.merge_keywords}
_TEXTS = {str, repr, ascii, format, primitives.format_value, primitives.join_strings}
_PURE = {
    *(bin, hex, oct, chr, ord, issubclass, np.dtype, np.finfo, np.iinfo, np.issubdtype),
    *(np.promote_types, np.can_cast, np.broadcast_shapes, operator.itemgetter),
    *(itertools.combinations, itertools.permutations, primitives.is_in),
    *(primitives.is_sequence, primitives.is_mapping),
}
"""With constant arguments they give constants, as all of `math` does."""
_PLAIN_OWNERS = (
    *(list, dict, set, frozenset, tuple, str, bytes),
    *(int, float, complex, range, slice, np.dtype),
)
_TAKE_SEQUENCES = ("builtins", "_functools", "itertools", "math")
"""The functions of other packages make arrays of lists."""
_READERS = {"get", "keys", "values", "items", "copy", "index", "count"}


def call(
    evaluator: Evaluator, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    if isinstance(function, Maybe):
        function = evaluator.present(function)
    if isinstance(function, Method):
        return call(evaluator, function.function, [function.owner, *arguments], keywords)
    if isinstance(function, Function):
        return evaluator.called(function, arguments, keywords)
    if isinstance(function, Value) or id(function) in evaluator.heap.instances:
        return _call_object(evaluator, function, arguments, keywords)
    if isinstance(function, functools.partial):
        more = {**function.keywords, **keywords}
        return call(evaluator, function.func, [*function.args, *arguments], more)
    if function is evaluator.builder.call:
        return call(evaluator, arguments[0], arguments[1:], keywords)
    if isinstance(function, BuiltinFunctionType | MethodType):
        if not isinstance(owner := function.__self__, ModuleType | type | None):
            unbound = getattr(type(owner), function.__name__)
            return call(evaluator, unbound, [owner, *arguments], keywords)
    if function in _STRUCTURAL or _is_of_named_tuple(function, arguments):
        return function(*arguments, **keywords)
    if function in PROTOCOLS:
        if (result := PROTOCOLS[function](evaluator, *arguments, **keywords)) is not NotImplemented:
            return result
    if getattr(function, "__objclass__", None) not in (list, dict):
        arguments = [evaluator.present(e) if isinstance(e, Maybe) else e for e in arguments]
    return _call_known(evaluator, function, arguments, dict(keywords))


def _is_of_named_tuple(function: Any, arguments: Sequence[Any]) -> bool:
    owner = type(arguments[0]) if arguments and isinstance(arguments[0], tuple) else None
    own = (getattr(owner, name, None) for name in ("_replace", "_asdict"))
    return package_of(function) == "collections" and any(function is each for each in own)


def _call_object(
    evaluator: Evaluator, target: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    inputs = evaluator.inputs
    if isinstance(target, External):
        example, kind = target.example, type(target.example)

        def part(name: str) -> Any:
            return inputs.value(inputs.read(getattr, target.source, name))

        if kind is functools.partial:
            more = contents(evaluator, part("keywords")) | dict(keywords)
            return call(evaluator, part("func"), [*part("args"), *arguments], more)
        if package_of(kind) == "numba" and hasattr(example, "py_func"):
            return call(evaluator, part("py_func"), arguments, keywords)
        if package_of(kind) == "tirjit":  # Another `jit` function joins this kernel.
            result = call(evaluator, part("function"), arguments, keywords)
            return _owned(evaluator, result)
        if kind is BuiltinFunctionType and type(example.__self__) in (list, dict):
            name = inputs.guarded(inputs.read(getattr, target.source, "__name__"))
            if name in _READERS and type(owner := contents(evaluator, part("__self__"))) in (
                list,
                dict,
            ):
                return call(evaluator, getattr(owner, name), arguments, keywords)
    if (method := special_method(evaluator, target, "__call__")) is not None:
        return call(evaluator, method, arguments, keywords)
    raise _handed_back(target.example if isinstance(target, External) else type(target))


def _owned(evaluator: Evaluator, result: Any) -> Any:
    if isinstance(result, Array) and result.tensor is None:
        return call(evaluator, np.copy, [result], {})
    return tuple(_owned(evaluator, each) for each in result) if type(result) is tuple else result


def _handed_back(function: Any) -> Unsupported:
    name = getattr(function, "__qualname__", None) or type(function).__name__
    module = getattr(function, "__module__", None)
    if isinstance(module, str) and module not in ("builtins", "_operator", primitives.__name__):
        name = f"{module}.{name}"
    return Unsupported(f"`{name}` has no compiled form")


def _is_constant(evaluator: Evaluator, value: Any) -> bool:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, tuple | list | set | dict | ValuesView | ItemsView):
        parts = value.values() if isinstance(value, dict) else value
        return all(_is_constant(evaluator, each) for each in parts)
    is_symbolic = isinstance(value, Value | functools.partial)
    return not is_symbolic and id(value) not in evaluator.heap.instances


def _is_for_te(function: Any, given: Sequence[Any]) -> bool:
    package = package_of(function)
    if package == "tirjit" and function.__module__ != primitives.__name__:
        return implementation_of(function) is None
    is_operator = package == "_operator" or function in (abs, bool, min, max, sum)
    return is_operator and is_described(given)


def _is_pure(function: Any) -> bool:
    """Tell whether Python may make a call once and for all, if its arguments are constants."""
    if (implementation := implementation_of(function)) is not None:
        return not hasattr(implementation, "is_lazy")
    if function in _PURE or function in _TEXTS:
        return True
    is_scalar_method = issubclass(getattr(function, "__objclass__", object), np.generic)
    return is_scalar_method or package_of(function) in ("math", "cmath", "_operator")


def _call_known(
    evaluator: Evaluator, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    given, owner = [*arguments, *keywords.values()], getattr(function, "__objclass__", object)
    if _is_for_te(function, given):
        named = {name: contents(evaluator, each) for name, each in keywords.items()}
        return call_te(function, [contents(evaluator, each) for each in arguments], named)
    if _is_pure(function) and _is_constant(evaluator, given):
        if package_of(function) == "_operator" and function.__name__.startswith(
            ("i", "set", "del")
        ):
            evaluator.heap.before_change(arguments[0])
        return _symbolic(evaluator, function(*arguments, **keywords))
    is_error = isinstance(function, type) and issubclass(function, BaseException)
    if is_error or function in _TEXTS or function is primitives.caused:
        parts = (each for each in leaves(given) if not isinstance(each, Scalar | Deferred))
        if not all(_is_constant(evaluator, each) for each in parts):
            raise _handed_back(function)
        return Deferred(Recipe(function, arguments, keywords))
    if owner in (list, dict, set) and function.__name__ not in _READERS:
        if isinstance(arguments[0], Value):
            raise Unsupported(f"a {owner.__name__} from outside the function is changed")
        evaluator.heap.before_change(arguments[0])
    if (implementation := implementation_of(function)) is not None:
        return _implemented(evaluator, function, implementation, arguments, keywords)
    if function in _ON_CONTAINERS or function in (dict.update, set.update):
        arguments = [contents(evaluator, each, strictly=True) for each in arguments]
    elif owner is not dict and any(map(is_packed, arguments)):
        raise _handed_back(function)
    if function in _ON_CONTAINERS or issubclass(owner, _PLAIN_OWNERS):
        return _symbolic(evaluator, function(*arguments, **keywords))
    if isinstance(function, type) and package_of(function) not in ("numpy", "scipy"):
        return _constructed(evaluator, function, arguments, keywords)
    if function is dataclasses.replace:
        kind = call(evaluator, type, arguments, {})
        fields = (each.name for each in dataclasses.fields(kind))
        old = {name: call(evaluator, getattr, [arguments[0], name], {}) for name in fields}
        return call(evaluator, kind, [], old | keywords)
    raise _handed_back(function)


def _symbolic(evaluator: Evaluator, result: Any) -> Any:
    """Give what Python has computed, with a new array of the kernel's for each real one."""
    if isinstance(result, np.ndarray):
        source = evaluator.inputs.read(_same, _Contents(result))
        return call(evaluator, np.copy, [evaluator.inputs.value(source, "constant")], {})
    if type(result) in (tuple, list) and any(isinstance(each, np.ndarray) for each in result):
        return type(result)(_symbolic(evaluator, each) for each in result)
    # An iterator could be used up in an attempt that is then made again.
    return tuple(result) if hasattr(type(result), "__next__") else result


class _Contents:
    def __init__(self, array: Any) -> None:
        self.array = np.ascontiguousarray(array).reshape(array.shape)


def _same(contents: _Contents) -> Any:
    return contents.array


def _implemented(
    evaluator: Evaluator,
    function: Any,
    body: Any,
    arguments: Sequence[Any],
    keywords: dict[str, Any],
) -> Any:
    read = functools.partial(contents, evaluator)
    if package_of(function) not in _TAKE_SEQUENCES and function is not np.fromiter:
        is_index = function in (operator.getitem, operator.setitem)
        is_typed = function in (np.array, np.asarray) and (arguments[1:] or keywords.get("dtype"))
        read = functools.partial(_with_arrays, evaluator, has_dtype=is_index or bool(is_typed))
    given, named = [*map(read, arguments)], {name: read(each) for name, each in keywords.items()}
    if package_of(body) == "tirjit" and not hasattr(body, "is_followed"):
        result = body(*given, **named)
    elif isinstance(body, FunctionType) and package_of(body) == "tirjit":
        result = evaluator.called(trusted(body), given, named)
    else:
        result = call(evaluator, evaluator.inputs.value(evaluator.inputs.known(body)), given, named)
    is_attribute = isinstance(function, GetSetDescriptorType)
    recipe = Recipe(function.__get__ if is_attribute else function, arguments, keywords)
    operands = (each for each in leaves([*given, *named.values()]) if isinstance(each, Array))
    _note_views(result, recipe, [*operands])
    return result if keywords else evaluator.inputs.derived(result, recipe.function, arguments)


def _with_arrays(evaluator: Evaluator, value: Any, *, has_dtype: bool) -> Any:
    """Give an argument that can be read at any depth, with an array for each packed list."""
    if isinstance(value := contents(evaluator, value), Packed):
        return value.as_array(has_dtype=has_dtype)
    is_nested = type(value) in (list, tuple)
    if is_nested and any(isinstance(each, Rows) or is_container(each) for each in leaves(value)):
        return type(value)(_with_arrays(evaluator, each, has_dtype=has_dtype) for each in value)
    return value


def _note_views(result: Any, recipe: Recipe, operands: Sequence[Array]) -> None:
    """Remember how a view or an iterator was made, in case Python needs a real one."""
    if isinstance(result, Array):
        if all(each is not result for each in operands):
            result.recipe = recipe if any(e.storage is result.storage for e in operands) else None
    elif isinstance(result, Iterable | Cursor):
        result.recipe = recipe
    elif isinstance(result, tuple | list):
        whole = Deferred(recipe)
        for place, each in enumerate(result):
            if isinstance(each, Array) and recipe.function is not operator.getitem:
                _note_views(each, Recipe(operator.getitem, [whole, place]), operands)


def _constructed(
    evaluator: Evaluator, kind: Any, arguments: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    if issubclass(kind, tuple) and "_make" in vars(kind):
        return kind(*arguments, **keywords)
    if kind is SimpleNamespace and not arguments:
        namespace = SimpleNamespace(**keywords)
        return evaluator.heap.instances.setdefault(id(namespace), namespace)
    is_plain = kind.__new__ is object.__new__ and type(kind).__call__ is type.__call__
    if not is_plain or hasattr(kind, "__del__") or inspect.isabstract(kind):
        raise _handed_back(kind)
    instance: object = object.__new__(kind)
    evaluator.heap.instances[id(instance)] = instance
    if (initialize := special_method(evaluator, instance, "__init__")) is not None:
        call(evaluator, initialize, arguments, keywords)
    elif arguments or keywords:
        raise _handed_back(kind)
    return instance

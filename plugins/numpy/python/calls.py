"""What a call does: it is computed now, added to the kernel, followed, or handed back."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, GetSetDescriptorType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ....ir.frontend.tracing import leaves
from ..arrays.tensors import call_te, is_described
from ..arrays.values import Array, Scalar, Value
from ..errors import Unsupported
from ..functions.table import implementation_of
from ..sources import Recipe
from . import primitives
from .inputs import package_of
from .objects import Deferred, External, Function, Maybe, Method
from .protocols import PROTOCOLS, contents, special_method
from .sequences import Cursor, Iterable

if TYPE_CHECKING:
    from .evaluator import Evaluator

__all__ = ["call"]

_STRUCTURAL = {
    *(primitives.make_tuple, primitives.make_list, primitives.make_set, primitives.make_dict),
    *(primitives.make_keyed_dict, primitives.make_cell, slice, functools.partial),
}
"""They only hold what they are given."""
_ON_CONTAINERS = {
    tuple,
    list,
    dict,
    set,
    frozenset,
    sorted,
    primitives.unpack,
    primitives.merge_keywords,
}
_TEXTS = {str, repr, ascii, format, primitives.format_value, primitives.join_strings}
_PURE = {
    *(bin, hex, oct, chr, ord, issubclass, np.dtype, np.finfo, np.iinfo, np.issubdtype),
    *(np.promote_types, np.can_cast, np.broadcast_shapes, operator.itemgetter),
    *(itertools.combinations, itertools.permutations, primitives.is_in),
}
"""With constant arguments they give constants, as all of `math` does."""
_PLAIN_OWNERS = (
    list,
    dict,
    set,
    frozenset,
    tuple,
    str,
    bytes,
    int,
    float,
    complex,
    range,
    slice,
    np.dtype,
)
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
    if isinstance(function, BuiltinFunctionType | MethodType) and not isinstance(
        owner := function.__self__, ModuleType | type | None
    ):
        return call(
            evaluator, getattr(type(owner), function.__name__), [owner, *arguments], keywords
        )
    if function in _STRUCTURAL:
        return function(*arguments, **keywords)
    if function in PROTOCOLS:
        if (result := PROTOCOLS[function](evaluator, *arguments, **keywords)) is not NotImplemented:
            return result
    if getattr(function, "__objclass__", None) not in (list, dict):
        arguments = [evaluator.present(e) if isinstance(e, Maybe) else e for e in arguments]
    return _call_known(evaluator, function, arguments, dict(keywords))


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
            if (
                name := inputs.guarded(inputs.read(getattr, target.source, "__name__"))
            ) in _READERS:
                owner = contents(evaluator, part("__self__"))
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
    is_named = isinstance(module, str) and module not in (
        "builtins",
        "_operator",
        primitives.__name__,
    )
    return Unsupported(f"`{f'{module}.' * is_named}{name}` has no compiled form")


def _is_constant(evaluator: Evaluator, value: Any) -> bool:
    if isinstance(value, tuple | list | set | dict | slice):
        parts = (value.start, value.stop, value.step) if isinstance(value, slice) else value
        return all(
            _is_constant(evaluator, e)
            for e in (value.values() if isinstance(value, dict) else parts)
        )
    return (
        not isinstance(value, Value | functools.partial)
        and id(value) not in evaluator.heap.instances
    )


def _call_known(
    evaluator: Evaluator, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    given = [*arguments, *keywords.values()]
    implementation, package = implementation_of(function), package_of(function)
    owner = getattr(function, "__objclass__", None)
    if (
        implementation is None
        and package == "tirjit"
        and function.__module__ != primitives.__name__
    ):
        return call_te(function, arguments, keywords)
    if is_described(given) and (package == "_operator" or function in (abs, bool, min, max, sum)):
        return call_te(function, arguments, keywords)
    is_pure = (
        implementation
        or function in _PURE
        or function in _TEXTS
        or package in ("math", "cmath", "_operator")
    )
    is_pure = is_pure or (owner and issubclass(owner, np.generic))
    if is_pure and _is_constant(evaluator, given) and not hasattr(implementation, "is_lazy"):
        if package == "_operator" and function.__name__.startswith(("i", "set", "del")):
            evaluator.heap.before_change(arguments[0])
        return _symbolic(evaluator, function(*arguments, **keywords))
    if function in _TEXTS or (isinstance(function, type) and issubclass(function, BaseException)):
        if not all(
            isinstance(e, Scalar | Deferred) or _is_constant(evaluator, e) for e in leaves(given)
        ):
            raise _handed_back(function)
        return Deferred(Recipe(function, arguments, keywords))
    if owner in (list, dict, set) and function.__name__ not in _READERS:
        if isinstance(arguments[0], Value):
            raise Unsupported(f"a {owner.__name__} from outside the function is changed")
        evaluator.heap.before_change(arguments[0])
    if implementation is not None:
        return _implemented(evaluator, function, implementation, arguments, keywords)
    if function in _ON_CONTAINERS or (owner and issubclass(owner, _PLAIN_OWNERS)):
        if function in _ON_CONTAINERS or function.__name__ in ("extend", "update"):
            arguments = [contents(evaluator, e, strictly=True) for e in arguments]
        return _symbolic(evaluator, function(*arguments, **keywords))
    if isinstance(function, type) and package not in ("numpy", "scipy"):
        return _constructed(evaluator, function, arguments, keywords)
    if function is dataclasses.replace:
        names = [each.name for each in dataclasses.fields(call(evaluator, type, arguments, {}))]
        old = {name: call(evaluator, getattr, [arguments[0], name], {}) for name in names}
        return call(evaluator, call(evaluator, type, arguments, {}), [], old | keywords)
    raise _handed_back(function)


def _symbolic(evaluator: Evaluator, result: Any) -> Any:
    """Give what Python has computed, with a new array of the kernel's for each real one."""
    if isinstance(result, np.ndarray):
        constant = evaluator.inputs.value(
            evaluator.inputs.read(_same, _Contents(result)), "constant"
        )
        return call(evaluator, np.copy, [constant], {})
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
    given = [contents(evaluator, each) for each in arguments]
    named = {name: contents(evaluator, each) for name, each in keywords.items()}
    if package_of(body) == "tirjit" and not hasattr(body, "is_followed"):
        result = body(*given, **named)
    elif isinstance(body, FunctionType) and package_of(body) == "tirjit":
        own = Function(
            body.__code__, body.__globals__, functools.partial(getattr, body), is_trusted=True
        )
        result = evaluator.called(own, given, named)
    else:
        result = call(evaluator, evaluator.inputs.value(evaluator.inputs.known(body)), given, named)
    is_attribute = isinstance(function, GetSetDescriptorType)
    recipe = Recipe(function.__get__ if is_attribute else function, arguments, keywords)
    _note_views(
        result,
        recipe,
        [each for each in leaves([*given, *named.values()]) if isinstance(each, Array)],
    )
    return result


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
    evaluator: Evaluator, kind: type, arguments: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    if issubclass(kind, tuple) and hasattr(kind, "_make") and "_make" in vars(kind):
        return kind(*arguments, **keywords)
    if (
        kind.__new__ is not object.__new__
        or type(kind).__call__ is not type.__call__
        or hasattr(kind, "__del__")
    ):
        raise _handed_back(kind)
    instance = object.__new__(kind)
    evaluator.heap.instances[id(instance)] = instance
    if (initialize := special_method(evaluator, instance, "__init__")) is not None:
        call(evaluator, initialize, arguments, keywords)
    elif arguments or keywords:
        raise _handed_back(kind)
    return instance

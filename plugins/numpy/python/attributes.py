"""Reading and setting attributes, `super`, and `with`."""

from __future__ import annotations

import enum
import inspect
from contextlib import nullcontext
from functools import partial
from types import CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays.tensors import as_tensor, from_te
from ..arrays.values import Array, Scalar, Value, attribute_of
from ..errors import Unsupported
from ..sources import Recipe
from .inputs import package_of
from .objects import Deferred, External, Maybe, Method, Opaque, trusted
from .protocols import is_object, protocol, special_method, type_of

if TYPE_CHECKING:
    from .evaluator import Evaluator

_MISSING: Any = object()


class _Super(Opaque):
    def __init__(self, after: type, owner: Any) -> None:
        self.after, self.owner, self.held = after, owner, (owner,)


class _NoContext(Opaque):
    """A context manager that makes no difference to a kernel."""


def _nothing(*arguments: Any) -> None:
    return None


@protocol(np.errstate)
def _errstate(evaluator: Evaluator, **modes: Any) -> _NoContext:
    np.errstate(**modes)  # It checks the keywords.
    if not {*modes.values()} <= {"ignore", "warn", None}:
        raise Unsupported("a kernel cannot report floating-point errors")
    return _NoContext()


@protocol(nullcontext)
def _nullcontext(evaluator: Evaluator) -> _NoContext:
    return _NoContext()


@protocol(super)
def _super(evaluator: Evaluator, after: type, owner: Any) -> _Super:
    return _Super(after, owner)


@protocol(object.__init__)
def _initialize(evaluator: Evaluator, owner: Any) -> None:
    return None


@protocol(getattr)
def _getattr(evaluator: Evaluator, owner: Any, name: str, default: Any = _MISSING) -> Any:
    inputs = evaluator.inputs
    if default is not _MISSING and not _hasattr(evaluator, owner, name):
        return default
    if name in ("__enter__", "__exit__"):  # A kernel that fails could not call `__exit__`.
        if not isinstance(owner, _NoContext):
            raise Unsupported("this `with` cannot be compiled")
        return trusted(_nothing)
    match owner:
        case Maybe():
            return _getattr(evaluator, evaluator.present(owner), name)
        case Array() if not hasattr(np.ndarray, name):
            return from_te(getattr(as_tensor(owner), name))
        case Array() | Scalar():
            found = attribute_of(owner, name)
            return Method(found.args[0], owner, name) if isinstance(found, partial) else found
        case CellType():
            return evaluator.bound(owner.cell_contents, "of a closure")
        case _Super():
            return _inherited(evaluator, owner, name)
        case _ if is_object(evaluator, owner):
            return _attribute(evaluator, owner, name)
        case Value():
            raise Unsupported(f"the attribute `{name}` is known only at run time")
        case ModuleType() if evaluator.frames and evaluator.frame.function.is_trusted:
            return getattr(owner, name)
        case ModuleType() | type():
            return inputs.value(inputs.read(getattr, owner, name), name)
        case tuple() | enum.Enum() if _is_written_in_python(type(owner), name):
            return _attribute(evaluator, owner, name)
        case enum.Enum():
            return inputs.value(inputs.read(getattr, owner, name), name)
    found = getattr(owner, name)
    return from_te(found) if package_of(type(owner)) == "tirjit" else found


def _is_written_in_python(kind: type, name: str) -> bool:
    return isinstance(inspect.getattr_static(kind, name, None), FunctionType | property)


def _bound(evaluator: Evaluator, kind: type, owner: Any, name: str) -> Any:
    """Give a class's member as an instance sees it."""
    inputs, member = evaluator.inputs, inspect.getattr_static(kind, name)
    source = inputs.read(getattr, kind, name)
    if isinstance(member, property):
        return evaluator.builder.call(inputs.value(inputs.read(getattr, source, "fget")), owner)
    _refuse_descriptor(member, name)
    is_method = isinstance(member, FunctionType) or hasattr(member, "__objclass__")
    found = inputs.value(source, name)
    return Method(found, owner, name) if is_method else found


def _refuse_descriptor(member: Any, name: str) -> None:
    """One such as `cached_property` would run the user's code out of turn."""
    is_python = isinstance(getattr(type(member), "__get__", None), FunctionType)
    if is_python and package_of(type(member)) not in ("numba", "tirjit"):
        raise Unsupported(f"the attribute `{name}` is computed")


def _inherited(evaluator: Evaluator, parent: _Super, name: str) -> Any:
    owner = parent.owner
    own = owner if isinstance(owner, type) else type_of(evaluator, owner)
    later = own.__mro__[own.__mro__.index(parent.after) + 1 :]
    if (kind := next((each for each in later if name in vars(each)), None)) is None:
        raise AttributeError(f"'super' object has no attribute '{name}'")
    if isinstance(vars(kind)[name], classmethod):
        return Method(_getattr(evaluator, kind, name).function, own, name)
    if owner is own:
        return _getattr(evaluator, kind, name)
    found = _bound(evaluator, kind, owner, name)
    if isinstance(found, Method):  # Its name alone would lead to the subclass's method.
        found.recipe = Recipe(getattr, [Deferred(Recipe(super, [parent.after, owner])), name])
    return found


def _attribute(evaluator: Evaluator, owner: Any, name: str) -> Any:
    """Look an attribute up as Python does, and follow what runs Python code."""
    inputs, kind = evaluator.inputs, type_of(evaluator, owner)
    member = inspect.getattr_static(kind, name, _MISSING)
    if isinstance(kind.__getattribute__, FunctionType):
        raise Unsupported(f"the attribute `{name}` is computed")
    if isinstance(member, property) and package_of(member.fget) not in ("numpy", "scipy"):
        return _bound(evaluator, kind, owner, name)
    if not isinstance(owner, External):
        if name in getattr(owner, "__dict__", ()) or isinstance(member, MemberDescriptorType):
            return object.__getattribute__(owner, name)
        return kind if name == "__class__" else _bound(evaluator, kind, owner, name)
    if (owner.source, name) in evaluator.heap.assigned:
        return evaluator.heap.assigned[owner.source, name]
    if not _has_plain_attribute(owner.example, name):
        inputs.guarded(inputs.read(_has_plain_attribute, owner.source, name))
        raise Unsupported(f"the attribute `{name}` is missing, or is computed")
    _refuse_descriptor(member, name)
    return inputs.value(inputs.read(getattr, owner.source, name), name)


def _has_plain_attribute(owner: Any, name: str) -> bool:
    return inspect.getattr_static(owner, name, _MISSING) is not _MISSING


@protocol(hasattr)
def _hasattr(evaluator: Evaluator, owner: Any, name: str) -> bool:
    inputs = evaluator.inputs
    if isinstance(owner, ModuleType | type):
        return bool(inputs.guarded(inputs.read(hasattr, owner, name)))
    if not is_object(evaluator, owner):
        return hasattr(type_of(evaluator, owner) if isinstance(owner, Value) else owner, name)
    kind = type_of(evaluator, owner)
    member = inspect.getattr_static(kind, name, None)
    _refuse_descriptor(member, name)
    if isinstance(member, property) or hasattr(kind, "__getattr__"):
        raise Unsupported(f"the attribute `{name}` may be computed")
    if not isinstance(owner, External):
        return hasattr(owner, name)
    is_set = (owner.source, name) in evaluator.heap.assigned
    return is_set or bool(inputs.guarded(inputs.read(hasattr, owner.source, name)))


@protocol(setattr)
def _setattr(evaluator: Evaluator, owner: Any, name: str, value: Any) -> None:
    inputs, kind = evaluator.inputs, type_of(evaluator, owner)
    member = inspect.getattr_static(kind, name, None)
    if isinstance(owner, Array) and name in ("real", "imag"):
        attribute_of(owner, name)[...] = value
    elif (method := special_method(evaluator, owner, "__setattr__")) is not None:
        method(name, value)
    elif isinstance(member, property) and member.fset:
        setter = inputs.read(getattr, inputs.read(getattr, kind, name), "fset")
        evaluator.builder.call(inputs.value(setter), owner, value)
    else:
        _set_plainly(evaluator, owner, name, value)


@protocol(object.__setattr__)
def _set_plainly(evaluator: Evaluator, owner: Any, name: str, value: Any) -> None:
    if not _can_be_set(evaluator, owner, name):
        raise Unsupported(f"the attribute `{name}` cannot be set here")
    if isinstance(owner, External):
        evaluator.heap.assigned[owner.source, name] = value
        evaluator.heap.has_assigned = True
    else:
        evaluator.heap.before_change(owner)
        object.__setattr__(owner, name, value)


def _can_be_set(evaluator: Evaluator, owner: Any, name: str) -> bool:
    """Tell whether setting an attribute only stores it."""
    if (kind := type_of(evaluator, owner)) is CellType:
        return True
    member = inspect.getattr_static(kind, name, None)
    is_slot = isinstance(member, MemberDescriptorType)
    if not is_object(evaluator, owner) or (hasattr(type(member), "__set__") and not is_slot):
        return False
    if not isinstance(owner, External):
        return True
    is_plain = kind.__setattr__ is object.__setattr__ or package_of(kind) == "types"
    return is_plain and (is_slot or hasattr(owner.example, "__dict__"))

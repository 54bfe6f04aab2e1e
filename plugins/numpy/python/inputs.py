"""Reading the world outside the function: arguments, globals, closures and attributes.

Each object that is read becomes a constant under a guard, or a parameter of the kernel.
"""

from __future__ import annotations

import enum
import operator
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ....backends.tensor import as_numpy
from ....ir import tir
from ....ir.dtype import FLOAT64, INT64
from ....ir.tir import Buffer, PrimExpr, Var, op
from ..arrays.elements import element_of, is_supported, part_dtype
from ..arrays.scalars import INT, scalar
from ..arrays.tensors import PassedScalar
from ..arrays.values import NUMBERS, Array, Scalar, Storage
from ..errors import Unsupported
from ..functions.table import implementation_of
from ..layouts import as_pairs, element_stride, is_array, layout_of, offset_in, same_view, span_of
from ..program.builder import Builder, index
from ..sources import Applied, Known, Source
from .objects import External, Function, Method

__all__ = ["ArrayInput", "History", "Inputs", "Plan", "is_library", "package_of"]

_LONGEST_TUPLE = 64
_CONSTANT_TYPES = (
    *(type(None), type(...), bool, np.bool_, str, bytes, frozenset, enum.Enum, CodeType, type),
    *(ModuleType, np.dtype, np.ufunc, type(np.sum), np.finfo, np.iinfo),
    *(type(list.append), type(object.__setattr__)),
)
_LIBRARIES = {"numpy", "scipy", "tirjit", "numba"}
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def package_of(value: Any) -> str:
    module = getattr(value, "__module__", None)
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_library(function: FunctionType) -> bool:
    """Tell whether a function is called as a whole, or not at all, instead of being followed."""
    module, path = function.__globals__.get("__name__", ""), function.__code__.co_filename
    if module.startswith(("tirjit.bench", "tirjit.cli")):  # They use `jit` as anyone does.
        return False
    is_standard = path.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages" not in path
    return is_standard or module.partition(".")[0] in _LIBRARIES


def _is_constant(example: Any) -> bool:
    """Tell whether a kernel is specialized to an object itself."""
    kind = type(example)
    if kind is BuiltinFunctionType:
        return isinstance(example.__self__, ModuleType | type | np.ufunc | None)
    if kind is FunctionType:
        return is_library(example)
    is_own = package_of(kind) == "tirjit" and not hasattr(kind, "prim_func")
    return is_own or isinstance(example, _CONSTANT_TYPES)


@dataclass
class History:
    """What earlier compiles of one function have seen."""

    sources: dict[Any, Source] = field(default_factory=dict)
    """One for each way to reach an object, so that they can be compared between compiles."""
    first: dict[Source, Any] = field(default_factory=dict)
    varying: set[Source] = field(default_factory=set)
    changes: int = 0
    """The compiles in which another number has varied. After two, all sizes are symbolic."""
    may_guess: bool = False
    """See `Builder.guesses`."""


@dataclass
class Plan:
    """What earlier attempts at this compile have found."""

    ties: dict[Source, Source] = field(default_factory=dict)
    """Sizes that must equal others."""
    fixed: set[Source] = field(default_factory=set)
    groups: list[list[Source]] = field(default_factory=list)
    """Arrays that overlap, and so become views of one parameter."""
    is_exact: bool = False
    """Each number is a constant, floats too."""
    has_layouts: bool = True
    decides_branches: bool = False
    """A test of sizes is a guard, and only one side is compiled."""
    may_hand_back: bool = False
    hands_back_lists: bool = False
    is_segment: bool = False
    is_in_loop: bool = False
    """Python calls it in each iteration of a loop."""

    def representative(self, size: Source) -> Source:
        while size in self.ties:
            size = self.ties[size]
        return size


class ArrayInput(NamedTuple):
    source: Source
    """It gives the kernel's argument."""
    buffer: Buffer
    layout: str
    members: Sequence[Source]
    """The user's arrays that it covers."""


class Inputs:
    def __init__(self, builder: Builder, history: History, plan: Plan) -> None:
        self.builder, self.history, self.plan = builder, history, plan
        self.changes, builder.may_guess = history.changes, history.may_guess
        builder.hands_back_lists = plan.hands_back_lists
        self.examples: dict[Source, Any] = {}
        self.guards: dict[Source, Any] = {}
        """What each must give, in the order in which to test them."""
        self.arrays: list[ArrayInput] = []
        self.scalars: list[tuple[Source, Var]] = []
        self.sizes: dict[Source, Var] = {}
        self.externals: dict[int, External] = {}
        self._values: dict[Source, Any] = {}
        self._spans: dict[int, tuple[Source, Storage]] = {}

    def known(self, value: Any) -> Source:
        is_plain = type(value) is str or isinstance(value, NUMBERS)
        key = (type(value), repr(value)) if is_plain else id(value)
        return self.history.sources.setdefault(key, Known(value))

    def read(self, function: Callable[..., Any], *operands: Any) -> Source:
        """Give the source of a call that has no effect, on sources and constants."""
        sources = [each if isinstance(each, Source) else self.known(each) for each in operands]
        return self.history.sources.setdefault((function, *sources), Applied(function, sources))

    def example(self, source: Source) -> Any:
        """Give the object in this call."""
        if isinstance(source, Known):
            return source.value
        if source not in self.examples:
            assert isinstance(source, Applied)
            self.examples[source] = source.function(*map(self.example, source.operands))
        return self.examples[source]

    def guarded(self, source: Source) -> Any:
        example = self.example(source)
        return example if isinstance(source, Known) else self.guards.setdefault(source, example)

    def value(self, source: Source, name: str = "x") -> Any:
        if source not in self._values:
            outer, self.builder.body = self.builder.body, self.builder.prologue
            try:
                self._values[source] = self._symbolic(source, self.example(source), name)
            finally:
                self.builder.body = outer
        return self._values[source]

    def _symbolic(self, source: Source, example: Any, name: str) -> Any:
        kind = type(example)
        if is_array(example) and is_supported((array := as_numpy(example, f"`{name}`")).dtype):
            return self.array(source, array, name)
        if _is_constant(example) or implementation_of(example):
            return self.guarded(source)
        self.guarded(self.read(type, source))
        if kind in (int, float, complex) or isinstance(example, np.number):
            return self._number(source, example, name)
        if kind is FunctionType:
            return self.function(source)
        if kind is MethodType:
            function, owner = self._attributes(source, "__func__", "__self__")
            return Method(function, owner, example.__name__)
        if kind in (slice, range):
            return self.builder.call(kind, *self._attributes(source, "start", "stop", "step"))
        is_tuple = kind is tuple or (isinstance(example, tuple) and hasattr(kind, "_make"))
        if is_tuple and len(example) <= _LONGEST_TUPLE:
            return getattr(kind, "_make", tuple)(self.items(source, name))
        if isinstance(example, np.ndarray):
            self.guarded(self.read(getattr, source, "dtype"))
        if (twin := self.externals.get(id(example))) is None:
            twin = self.externals[id(example)] = External(example, source)
        elif twin.source is not source:
            self.guarded(self.read(operator.is_, twin.source, source))
        return twin

    def _attributes(self, source: Source, *names: str) -> list[Any]:
        return [self.value(self.read(getattr, source, each)) for each in names]

    def items(self, source: Source, name: str = "x") -> list[Any]:
        places = range(self.guarded(self.read(len, source)))
        return [self.value(self.read(operator.getitem, source, k), f"{name}_{k}") for k in places]

    def function(self, source: Source) -> Function:
        """A closure that is made anew for each call is the same function, if its code is."""

        def part(name: str) -> Any:
            found = self.read(getattr, source, name)
            if name != "__kwdefaults__" or self.example(found) is None:
                return self.value(found)
            return self.builder.call(dict, self.value(found))

        code, scope = (
            self.guarded(self.read(getattr, source, e)) for e in ("__code__", "__globals__")
        )
        return Function(code, scope, part, source)

    def _varies(self, source: Source, example: Any, *, is_likely: bool) -> bool:
        history = self.history
        if repr(history.first.setdefault(source, example)) != repr(example):
            history.varying.add(source)
        if self.plan.is_exact or source in self.plan.fixed or isinstance(source, Known):
            return False
        return source in history.varying or (is_likely and self.changes > 1)

    def _whole_number(self, source: Source, example: Any, name: str) -> Any:
        plan, is_python = self.plan, type(example) is int
        plain = source if is_python else self.read(int, source)
        varies = self._varies(plain, int(example), is_likely=source.is_argument)
        if not (varies or (plan.is_in_loop and source.is_argument and not plan.is_exact)):
            self.guarded(plain)
            return example
        var = self._integer(plain, name)
        if varies and plan.is_segment:
            self.builder.settled.add(var)
        return scalar(var, INT if is_python else example.dtype, is_python)

    def _number(self, source: Source, example: Any, name: str) -> Any:
        kind, is_python = type(example), not isinstance(example, np.generic)
        is_whole = isinstance(example, int | np.integer) and kind is not np.uint64
        if is_whole and abs(int(example)) < 1 << 62:
            return self._whole_number(source, example, name)
        if kind is int or not is_supported(np.dtype(kind)):
            return self.guarded(source)
        is_passed = source.is_argument and not (is_python and self.plan.is_exact)
        if not (is_passed or self._varies(source, example, is_likely=False)):
            return self.guarded(source)
        if not is_python:
            return PassedScalar(
                self.array(self.read(np.asarray, source), np.asarray(example), name)
            )
        halves = (self.read(getattr, source, each) for each in ("real", "imag"))
        parts = {each: Var(name, FLOAT64) for each in ([source] if kind is float else halves)}
        self.scalars += parts.items()
        number = Scalar(element_of([*parts.values()]), np.dtype(kind), is_python=True)
        number.origin = source
        return number

    def derived(self, result: Any, function: Any, operands: Sequence[Any]) -> Any:
        """Make an input of an int that comes of float arguments alone, as `int(3 * sigma)` does.

        Like any other it is then constant until it changes, and guards can decide its tests.
        """
        origins = [each.origin if isinstance(each, Scalar) else each for each in operands]
        is_derived = all(isinstance(each, (Source, *NUMBERS)) for each in origins)
        if not (isinstance(result, Scalar) and is_derived and origins):
            return result
        result.origin = source = self.read(function, *origins)
        if result.kind is not int:
            return result
        try:
            example = self.example(source)
        except (ArithmeticError, TypeError, ValueError):  # The kernel raises, if it gets here.
            return result
        return (
            self.value(source, "n") if type(example) is int and abs(example) < 1 << 62 else result
        )

    def _confined(self, var: Var, example: int, *, is_size: bool) -> Var:
        """Keep an integer within bounds under which a product of two cannot overflow."""
        most = (1 << 31) - 1 if abs(example) < 1 << 31 else 1 << 62
        self.builder.examples[var] = example
        self.builder.guard(var <= most)
        self.builder.guard(var >= (0 if is_size else -most))
        return var

    def _integer(self, source: Source, name: str) -> Var:
        self.scalars.append((source, var := Var(name, INT64)))
        return self._confined(var, self.example(source), is_size=False)

    def _size(self, key: Source, example: int, name: str) -> PrimExpr:
        """Give an extent or a stride. The kernel finds its value in the array."""
        varies = self._varies(key, example, is_likely=True)
        varies, key = varies or key in self.plan.ties, self.plan.representative(key)
        if not varies or key in self.plan.fixed or self.plan.is_exact:
            return tir.const(example)
        if key not in self.sizes:
            self.sizes[key] = self._confined(Var(name, INT64), example, is_size=True)
        return self.sizes[key]

    def array(self, source: Source, example: Any, name: str) -> Array:
        group = next((each for each in self.plan.groups if source in each), None)
        if group is None:
            storage = self._storage(source, example, name, [source])
            array = Array(storage, storage.planes[0].shape[: example.ndim])
        elif all(same_view(example, self.example(each)) for each in group):
            if source is not group[0]:
                self.guarded(self.read(same_view, group[0], source))
                first: Array = self.value(group[0], name)
                array = first.viewed(first.extents, lambda *at: at)
            else:
                storage = self._storage(source, example, name, group)
                array = Array(storage, storage.planes[0].shape[: example.ndim])
        else:
            array = self._overlapping(source, example, name, group)
        if group is not None:
            array.is_writable = self.guarded(self.read(_is_writable, source))
        array.source, array.label = source, name
        return array

    def _storage(
        self, source: Source, example: Any, name: str, members: Sequence[Source]
    ) -> Storage:
        def size(aspect: str, axis: int, value: int) -> PrimExpr:
            key = self.read(operator.getitem, self.read(getattr, source, aspect), axis)
            stem = "stride" if aspect == "strides" else "size"
            return self._size(key, value, f"{name}_{stem}{axis}")

        shape = [size("shape", axis, extent) for axis, extent in enumerate(example.shape)]
        dtype, passed = example.dtype.newbyteorder("="), source
        if dtype.kind == "c":
            passed, example = self.read(as_pairs, source), as_pairs(example)
            shape.append(tir.const(2))
        layout, strides, ranks = layout_of(example) if self.plan.has_layouts else "C", [], None
        if layout == "F":
            strides = [tir.const(1)]
            for extent in shape[:-1]:
                strides.append(op.multiply(strides[-1], extent))
        elif layout == "strided":
            steps = (each // example.itemsize for each in example.strides)
            strides = [
                tir.const(1) if e == 1 else size("strides", k, e) for k, e in enumerate(steps)
            ]
        if strides:
            falling = sorted(range(example.ndim), key=lambda axis: -example.strides[axis])
            ranks = [falling.index(axis) for axis in range(example.ndim)]
        buffer = tir.decl_buffer(shape, part_dtype(dtype), name, strides=strides)
        self.arrays.append(ArrayInput(passed, buffer, layout, members))
        return Storage([buffer], dtype, 0, ranks, has_own_layout=layout != "copied")

    def _overlapping(self, source: Source, example: Any, name: str, group: list[Source]) -> Array:
        """Give an array as a strided view of all the memory that its group covers."""
        if id(group) not in self._spans:
            span = self.read(span_of, *group)
            try:
                memory = self.example(span)
            except TypeError as error:
                raise Unsupported(str(error)) from None
            self._spans[id(group)] = span, self._storage(span, memory, name, group)
        span, storage = self._spans[id(group)]

        def number(*read: Any) -> PrimExpr:
            value = self.value(self.read(*read), name)
            return index(value.element if isinstance(value, Scalar) else value)

        axes = range(self.guarded(self.read(getattr, source, "ndim")))
        extents = [number(operator.getitem, self.read(getattr, source, "shape"), k) for k in axes]
        strides = [number(element_stride, source, k) for k in axes]
        start = number(offset_in, span, source)
        for extent in extents:
            self.builder.guard(extent >= 0)
        return Array(storage, extents, partial(_strided, start, strides))


def _is_writable(array: Any) -> bool:
    return bool(as_numpy(array, "an argument").flags.writeable)


def _strided(
    start: PrimExpr, strides: Sequence[PrimExpr], at: Sequence[PrimExpr]
) -> list[PrimExpr]:
    return [sum(map(op.multiply, at, strides), start)]

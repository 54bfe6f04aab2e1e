"""Values crossing between native code and Python, at an entry or in a step that calls Python.

Either way they cross as a flat list of arrays, integers and other objects.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ...ir import tir
from ...ir.dtype import INT64
from ...ir.tir import PrimExpr
from . import moves
from .host import HostWriter, tuple_text
from .values import Boxed, Callee, Closure, Literal, Scalar, Shape, Tensor, Value, leaves
from .writer import FrameWriter

__all__ = ["Boundary"]


class Boundary:
    def __init__(self) -> None:
        self.native, self.host = FrameWriter(), HostWriter()
        self.steps: list[tuple[Any, ...]] = []
        """The fields of each `Step`."""
        self.source_names: tuple[str, ...] = ()
        """The user's names for the binding that is being emitted, for the profiler."""
        self.entered: list[Callee] = []
        """The functions that Python calls, by the numbers of their entries."""
        self.plain_entries: dict[str, int] = {}
        """Those that only read tensors of one dtype and rank each, and give tensors."""
        self._unused = self.native.register("unused")

    def step(self, callee: str = "", own_names: Mapping[str, str] = {}) -> int:
        step = callee, self.source_names
        self.steps.append((*step, dict(own_names)) if own_names else step)
        return len(self.steps) - 1

    def call_python(
        self,
        expression: Callable[..., str],
        inputs: Sequence[Value],
        sinfo: Any = None,
        subject: str = "",
        *,
        hint: str = "value",
        callee: str = "",
    ) -> Value:
        """Emit a call of Python. Its result is checked against `sinfo`, except for its sizes."""
        host, name = self.host, self.host.names.fresh(f"python_step_{len(self.steps)}")
        given = (f"arguments[{place}]" for place in itertools.count())
        source = expression(*(self._give(each, given) for each in inputs))
        with host.function(name, ["*arguments"]) as lines:
            lines.append(f"{(result := host.names.fresh('result'))} = {source}")
            parts = [] if sinfo is None else host.normalize(lines, result, sinfo, subject)
            lines.append(f"return {tuple_text(parts)}")
        self.native.run("call_python", self.step(callee), self.native.preset(name, name))
        self._take(value := () if sinfo is None else moves.fresh(self.native, hint, sinfo))
        return value

    def check(
        self, actual: Sequence[str], expected: Sequence[str], error: Callable[..., str]
    ) -> None:
        """Emit a comparison of two lists of registers. `error` gives the source of the error."""
        name, count = self.host.names.fresh("raise_mismatch"), len(actual)
        with self.host.function(name, ["*arguments"]) as lines:
            lines.append(f"raise {error(f'arguments[:{count}]', f'arguments[{count}:]')}")
        self.native.run("check", self.step(), self.native.preset(name, name), *actual, *expected)

    def entry(self, callee: Callee) -> str:
        """Give the Python function for a Relax one. A local one first takes what it captures."""
        if callee.entry is None:
            callee.entry = self.host.names.fresh(callee.name)
            self.entered.append(callee)
        return callee.entry

    def write_entry(self, callee: Callee) -> str:
        """Write both halves of an entry, and give the name of the native one."""
        host, native, params = self.host, self.native, callee.function.params
        identifier = native.code.names.fresh(f"enter_{callee.name}")
        taken, results = (*callee.captured.values(), *callee.params), host.names.fresh("results")
        with native.function(identifier):
            self._take(taken)
            native.code.line(f"{callee.identifier}(frame)")
            given = (f"{results}[{place}]" for place in itertools.count())
            returned = self._give(callee.result, given, is_result=True)
            owned = (each for each in leaves((taken, callee.result)))
            native.run("drop", *(e.slot.name for e in owned if isinstance(e, Tensor | Boxed)))
        captured = [host.names.fresh("captured")] if callee.own_var is not None else []
        names = [host.names.fresh(each.name) for each in params]
        with host.function(self.entry(callee), [*captured, *names]) as lines:
            overwritten = [
                any(isinstance(each, Tensor) and each.slot.is_overwritten for each in leaves(value))
                for value in callee.params
            ]
            own, after = host.take_arguments(
                lines, names, callee.function, callee.name, overwritten
            )
            arguments = tuple_text([*(f"*{each}" for each in captured), *own])
            lines.append(f"{results} = program.run({self.entered.index(callee)}, {arguments})")
            lines += [*after, f"return {returned}"]
        fields = callee.result if isinstance(callee.result, tuple) else (callee.result,)
        is_plain = all(isinstance(each, Tensor) for each in (*callee.params, *fields))
        if is_plain and not captured and not after:
            self.plain_entries[callee.name] = self.entered.index(callee)
        return identifier

    def _take(self, value: Value) -> None:
        native = self.native

        def registers(sizes: Sequence[PrimExpr]) -> Iterator[str]:
            return (
                native.size_register(s) if native.has_register(s) else self._unused for s in sizes
            )

        for leaf in leaves(value):
            match leaf:
                case Tensor():
                    native.run("take_tensor", leaf.slot.name, *registers(leaf.sizes))
                case Boxed():
                    native.run("take_object", leaf.slot.name)
                case _:
                    numbers = leaf.sizes if isinstance(leaf, Shape) else [leaf.expr]
                    native.run("take_integers", *registers(numbers))

    def _give(self, value: Value, given: Iterator[str], *, is_result: bool = False) -> str:
        """Pass a value's parts to Python, and give the source that assembles it from `given`.

        The tensors of a result become `NDArray`s, and are copied if anything else refers to them.
        """
        match value:
            case tuple():
                return tuple_text(self._give(each, given, is_result=is_result) for each in value)
            case Literal():
                return value.source
            case Closure(callee) if callee.own_var is None:
                return self.entry(callee)
            case Closure(callee):
                parts = [part for leaf in leaves(value) for part in self._give_leaf(leaf, given)]
                return f"partial({self.entry(callee)}, {tuple_text(parts)})"
            case Scalar(tir.IntImm(dtype, number)):
                return repr(bool(number) if dtype.is_bool else number)
        parts = self._give_leaf(value, given, is_result=is_result)
        match value:
            case Shape():
                return f"ShapeTuple({tuple_text(parts)})"
            case Scalar(expr) if expr.dtype != INT64:
                return f"from_slot({parts[0]}, DataType({str(expr.dtype)!r}))"
            case Tensor() if is_result:
                return f"NDArray({parts[0]})"
            case Boxed() if is_result:
                return f"exported(copied({parts[0]}))"
        return parts[0]

    def _give_leaf(
        self,
        leaf: Tensor | Shape | Scalar | Boxed,
        given: Iterator[str],
        *,
        is_result: bool = False,
    ) -> list[str]:
        native = self.native
        match leaf:
            case Tensor():
                slot, dtype = native.use(leaf.slot, escapes=True), self.host.dtype(leaf.dtype)
                operands = [native.preset(f"{leaf.dtype}_dtype", dtype), *native.extents(leaf)]
                native.run("give_result" if is_result else "give_tensor", slot, *operands)
            case Boxed():
                native.run("give_object", native.use(leaf.slot))
            case Scalar():
                native.run("give_integers", native.scalar_register(leaf.expr))
            case Shape():
                native.run("give_integers", *map(native.size_register, leaf.sizes))
                return [next(given) for _ in leaf.sizes]
        return [next(given)]

"""`explain`: making one call on copies of its arguments, and telling what ran."""

from __future__ import annotations

import copy
import inspect
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ....backends.tensor import as_numpy
from ....ir import tir
from ....ir.error import TirjitError
from ....ir.span import Span
from ....ir.traversal import post_order
from ...driver.automatic import auto_schedule
from ...registry.explanations import Explanation, HandedBack, KernelRun
from ..errors import Unsupported
from ..program.statements import Statement, walk
from .functions import Outermost
from .tracing import Trace
from .variant import Compiled, Match, split

__all__ = ["explained"]

_MOST_WARM_UPS, _WARM_UP_SECONDS = 3, 0.2


def explained(
    function: Outermost, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Explanation:
    observer = _Observer(function.options.target)
    options = replace(function.options, observer=observer, helpers={})
    given, named = split(_copies([*arguments, *keywords.values()]), [*keywords])
    for array in _arrays_in(_named_by(function.function), set()):
        observer.save(array)
    try:
        Outermost(function.function, options)(*given, **named)
    finally:
        for array, contents in reversed(observer.saved.values()):
            if array.tobytes() != contents.tobytes():
                array[...] = contents
    handed_back = sorted(
        observer.failures.values(), key=lambda e: (e.span.source_name, e.span.line)
    )
    return Explanation(function.name, [*observer.kernels.values()], handed_back)


@dataclass
class _Observer:
    target: Any
    kernels: dict[Compiled, KernelRun] = field(default_factory=dict)
    failures: dict[Span, HandedBack] = field(default_factory=dict)
    saved: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    """The arrays that the call may change, with their contents. Some are not arguments."""

    def save(self, array: Any) -> None:
        if array.flags.writeable and id(array) not in self.saved:
            self.saved[id(array)] = array, array.copy()

    def compiled(self, variant: Compiled, trace: Trace) -> None:
        spans = (each.span for each in walk(trace.builder.body) if each.span)
        lines = {(each.source_name, each.line): each for each in spans}
        kernel = auto_schedule(trace.kernel, target=self.target).mod["main"]
        nests = list(_loops(kernel.body, "", _spans_of_stages(trace.body)))
        listed = [lines[key] for key in sorted(lines)]
        self.kernels[variant] = KernelRun(trace.name, trace.kernel, listed, nests)

    def handed_back(self, failure: Unsupported) -> None:
        if failure.span:
            reason = failure.reason.partition("\n")[0]
            self.failures.setdefault(failure.span, HandedBack(failure.span, reason))

    def run(self, variant: Compiled, match: Match) -> Any:
        record = self.kernels[variant]
        if not record.calls:
            self._warm_up(variant, match)
            record.arguments = _copies(match.parameters)

        def timed(kernel: Callable[..., Any], *parameters: Any) -> None:
            start = time.perf_counter()
            try:
                kernel(*parameters)
            finally:
                record.seconds += time.perf_counter() - start
                record.calls += 1

        return variant.run(match, launch=timed)

    def _warm_up(self, variant: Compiled, match: Match) -> None:
        """A first call pays for page faults and for the threads' start, which later ones do not."""
        written = [as_numpy(match.parameters[k], "an argument") for k in variant.written]
        before, start = [each.copy() for each in written], time.perf_counter()
        for each in written:
            self.save(each)
        for _ in range(_MOST_WARM_UPS):
            try:
                variant.kernel(*match.parameters, *variant.new_results(match))
            except TirjitError:  # The real call raises it.
                return
            finally:
                for array, contents in zip(written, before, strict=True):
                    array[...] = contents
            if time.perf_counter() - start > _WARM_UP_SECONDS:
                return


def _spans_of_stages(body: Sequence[Statement]) -> dict[str, Span]:
    """The stores that `te` makes have no lines of their own."""
    outputs = ((e, one) for e in walk(body) for one in getattr(e, "outputs", ()))
    return {buffer.name: each.span for each, buffer in outputs if each.span}


def _shown(extent: tir.PrimExpr) -> str:
    text = re.sub(r"T\.int\d+\((-?\d+)\)", r"\1", str(extent)).replace("T.", "")
    return f"({text})" if " " in text else text


def _loops(statement: Any, indent: str, spans: Mapping[str, Span]) -> Iterator[str]:
    """Outline the loops of a scheduled kernel. Those that nest perfectly share a line."""
    headers = []
    while isinstance(statement, tir.For):
        kind = "" if statement.kind is tir.ForKind.SERIAL else f" {statement.kind.name.lower()}"
        headers.append(f"{_shown(statement.extent)}{kind}")
        statement = statement.body
    if isinstance(statement, tir.While) and not headers:
        yield f"{indent}while"
        yield from _loops(statement.body, f"{indent}  ", spans)
        return
    children = [statement] if headers else statement.child_nodes
    deeper = indent + "  " * bool(headers)
    inner = [
        e for each in children if isinstance(each, tir.Stmt) for e in _loops(each, deeper, spans)
    ]
    if headers:
        stores = (each for each in post_order(statement) if isinstance(each, tir.BufferStore))
        found = filter(None, (each.span or spans.get(each.buffer.name) for each in stores))
        lines = ", ".join(map(str, sorted({each.line for each in found})))
        yield f"{indent}for {' x '.join(headers)}" + (
            f"  # line {lines}" if lines and not inner else ""
        )
    yield from inner


def _named_by(function: Callable[..., Any]) -> list[Any]:
    """Give the globals and the closure that a function's own code mentions."""
    if not inspect.isfunction(function):
        return []
    try:
        found = inspect.getclosurevars(function)
    except ValueError:  # A cell is empty.
        return []
    return [*found.nonlocals.values(), *found.globals.values()]


def _arrays_in(value: Any, seen: set[int]) -> Iterator[Any]:
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: Any = ()
    if type(value) is np.ndarray:
        yield value
    elif isinstance(value, tuple | list | dict):
        parts = value.values() if isinstance(value, dict) else value
    elif not (inspect.ismodule(value) or inspect.isclass(value) or isinstance(value, Outermost)):
        parts = getattr(value, "__dict__", {}).values()
    for each in [*parts]:
        yield from _arrays_in(each, seen)


def _copies(values: Sequence[Any]) -> list[Any]:
    copies: dict[int, Any] = {}
    for array in _arrays_in(values, set()):
        _copy_with_base(array, copies)
    return [_copied(each, copies) for each in values]


def _copy_with_base(array: Any, copies: dict[int, Any]) -> None:
    """Note a copy that has the same strides, and overlaps the other copies as the array does."""
    base = array
    while type(base.base) is np.ndarray:
        base = base.base
    if base.flags.forc and array.size and not array.dtype.hasobject:
        if id(base) not in copies:
            copies[id(base)] = base.copy("K")
        memory, offset = copies[id(base)].ravel("K"), array.ctypes.data - base.ctypes.data
        view = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
        view.flags.writeable = array.flags.writeable
        copies.setdefault(id(array), view)


def _copied(value: Any, copies: dict[int, Any]) -> Any:
    try:
        return copy.deepcopy(value, copies)
    except (TypeError, RuntimeError):  # A file, a module or a lock. A kernel's writes are undone.
        return value

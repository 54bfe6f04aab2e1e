"""What ran in one call of a program that Python may have a part in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...ir.span import Span
from ...ir.terminal import printable
from ...ir.tir import PrimFunc

__all__ = ["Explanation", "HandedBack", "KernelRun"]


@dataclass
class KernelRun:
    name: str
    """Of the function that it is a part of."""
    prim_func: PrimFunc
    lines: Sequence[Span]
    loops: Sequence[str]
    """An outline of its scheduled loop nests."""
    arguments: Sequence[Any] = ()
    """The leading ones of its first call."""
    calls: int = 0
    seconds: float = 0.0
    """Of all calls."""


class HandedBack(NamedTuple):
    span: Span
    reason: str


@dataclass(repr=False)
class Explanation:
    name: str
    kernels: Sequence[KernelRun]
    handed_back: Sequence[HandedBack]

    def as_dict(self) -> dict[str, Any]:
        """Give what is printed, as plain data."""
        kernels = [
            {"name": each.name, "calls": each.calls, "seconds": each.seconds}
            | {"lines": [*map(_place, each.lines)], "loops": [*each.loops]}
            for each in self.kernels
        ]
        handed_back = [_place(span) | {"reason": reason} for span, reason in self.handed_back]
        return {"kernels": kernels, "handed_back": handed_back}

    def _lines(self) -> Iterator[str]:
        places = _counted(len(self.handed_back), "place") if self.handed_back else "nothing"
        yield f"`{self.name}`: {_counted(len(self.kernels), 'kernel')}, {places} handed back"
        for number, each in enumerate(self.kernels, 1):
            cost = f"{_counted(each.calls, 'call')}, {each.seconds * 1e3:.3f} ms"
            yield f"\nKernel {number}, in `{each.name}`: {cost}"
            file = None
            for span in each.lines:
                if span.source_name != file:
                    yield f"  {(file := span.source_name)}"
                yield f"  {span.line:>5} {span.text}".rstrip()
            if each.loops:
                yield "  Loops"
                yield from (f"    {line}" for line in each.loops)
        if self.handed_back:
            yield "\nHanded back to Python"
            yield from (span.render(reason) for span, reason in self.handed_back)

    def __repr__(self) -> str:
        return printable("\n".join(self._lines()))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _place(span: Span) -> dict[str, Any]:
    return {"file": span.source_name, "line": span.line, "text": span.text.rstrip()}

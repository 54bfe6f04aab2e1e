"""What the profiler found, as a table, as CSV or as JSON."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

__all__ = ["ArrayType", "Report", "Row", "abridged"]

_COLUMNS = ("Name", "Duration (us)", "Percent", "Count", "Source Names", "Argument Shapes")
_NAMES_WIDTH = 48


class ArrayType(NamedTuple):
    dtype: str
    shape: tuple[int | None, ...]

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join('?' if n is None else str(n) for n in self.shape)}]"


@dataclass(slots=True)
class Row:
    """The calls of a kernel, or of a Python function, on arrays of the same shapes."""

    name: str
    arguments: tuple[ArrayType | int | float | None, ...]
    """None for a number that differs among the calls, and for any other object."""
    source_names: tuple[str, ...]
    """The variables, or the ONNX nodes, that it computes."""
    count: int
    seconds: float
    """Of all the calls."""
    is_kernel: bool = True

    def add(self, arguments: tuple[Any, ...], count: int, seconds: float) -> None:
        self.count += count
        self.seconds += seconds
        if arguments != self.arguments:
            pairs = zip(self.arguments, arguments, strict=False)
            self.arguments = tuple(old if old == new else None for old, new in pairs)

    @property
    def shapes(self) -> str:
        return ", ".join(
            "?" if each is None else f"{each:g}" if isinstance(each, float) else str(each)
            for each in self.arguments
        )


# A figure is a number, with the attribute by which TVM's is read.
class _Duration(float):
    microseconds = property(float)


class _Percent(float):
    percent = property(float)


class _Count(int):
    value = property(int)


def abridged(names: Iterable[str], width: int) -> str:
    """Join as many names as fit, though at least one, and count the rest."""
    listed = list(names)
    shown = min(len(listed), 1)
    while shown < len(listed) and len(", ".join(listed[: shown + 1])) <= width:
        shown += 1
    return ", ".join(listed[:shown]) + (f" and {len(listed) - shown} more" * (shown < len(listed)))


@dataclass(frozen=True, repr=False)
class Report:
    """The profile of one call of a function. It prints as `table()`."""

    function: str
    rows: tuple[Row, ...]
    """One for each place in the program and each set of shapes, in the order of first calls."""
    seconds: float
    """Of the whole call, with what lies between the kernels."""

    def by_kernel(self) -> list[Row]:
        """Merge the rows of each kernel that have the same shapes."""
        merged: dict[Any, Row] = {}
        for row in self.rows:
            key = row.name, *(each for each in row.arguments if isinstance(each, ArrayType))
            total = merged.setdefault(key, replace(row, count=0, seconds=0.0))
            total.add(row.arguments, row.count, row.seconds)
            total.source_names = tuple(dict.fromkeys((*total.source_names, *row.source_names)))
        return list(merged.values())

    def share(self, row: Row) -> float:
        """Give a row's part of the time of all rows, from 0 to 1."""
        return row.seconds / (self._seconds_in_rows or 1)

    @cached_property
    def _seconds_in_rows(self) -> float:
        return sum(row.seconds for row in self.rows)

    @property
    def calls(self) -> list[dict[str, Any]]:
        """The rows, under the names of TVM's columns."""
        return [
            {
                "Name": row.name,
                "Duration (us)": _Duration(row.seconds * 1e6),
                "Percent": _Percent(100 * self.share(row)),
                "Count": _Count(row.count),
                "Argument Shapes": row.shapes,
                "Source Names": list(row.source_names),
                "Device": "cpu0",
            }
            for row in self.rows
        ]

    def table(self, sort: bool = True, aggregate: bool = True, col_sums: bool = True) -> str:
        """`sort` puts the costliest first, and `aggregate` merges the rows of each kernel."""
        rows = self.by_kernel() if aggregate else list(self.rows)
        if sort:
            rows.sort(key=lambda row: -row.seconds)

        def cells(row: Row) -> tuple[str, ...]:
            figures = f"{row.seconds * 1e6:,.2f}", f"{100 * self.share(row):.2f}", f"{row.count:,}"
            return row.name, *figures, abridged(row.source_names, _NAMES_WIDTH), row.shapes

        lines: list[tuple[str, ...]] = [_COLUMNS, *map(cells, rows)]
        if col_sums:
            count = sum(row.count for row in rows)
            lines.append(cells(Row("Sum", (), (), count, self._seconds_in_rows)))
        lines.append(("Total", f"{self.seconds * 1e6:,.2f}", *[""] * 4))
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1 + len(rows), tuple("-" * width for width in widths[:4]))
        return "\n".join(
            "  ".join(map("{:{}{}}".format, line, "<>>><<", widths)).rstrip() for line in lines
        )

    def csv(self) -> str:
        """Give `calls`, with a heading. A row's source names are joined by `; `."""
        writer = csv.DictWriter(text := io.StringIO(), [*_COLUMNS, "Device"], lineterminator="\n")
        writer.writeheader()
        writer.writerows(e | {"Source Names": "; ".join(e["Source Names"])} for e in self.calls)
        return text.getvalue()

    def json(self) -> str:
        total = {"cpu0": {"Name": "Total", "Duration (us)": self.seconds * 1e6}}
        return json.dumps({"function": self.function, "calls": self.calls, "device_metrics": total})

    def __repr__(self) -> str:
        return self.table()

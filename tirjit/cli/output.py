"""What commands print: results on standard output, and all else on standard error."""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from ..ir.terminal import printable

__all__ = ["add_json_option", "listed", "note", "print_json", "print_table", "scaled"]


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Align columns, with one line for each row however long, so that `grep` finds it whole."""
    lines = [[heading.upper() for heading in headings]]
    lines += [
        ["-" if cell is None else printable(str(cell), keep="") for cell in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in dict.fromkeys(names)) or "none"


def note(message: str) -> None:
    print(f"tirjit: {printable(message)}", file=sys.stderr)


def scaled(amount: float, unit: str) -> str:
    """Give three digits and a prefix: `scaled(0.0123, "s")` is `12.3 ms`."""
    prefixes = {"T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3, "": 1, "m": 1e-3, "µ": 1e-6, "n": 1e-9}
    rounded = float(f"{amount:.3g}")
    prefix = next((prefix for prefix, size in prefixes.items() if rounded >= size), "")
    return f"{rounded / prefixes[prefix]:g} {prefix}{unit}"

"""Any node as TVMScript that parses back to an equal one."""

from typing import Any

from ...terminal import show_python
from ...traversal import deep_recursion
from . import expressions, relax_functions, statements  # noqa: F401  (they register the nodes)
from .core import Printer, write
from .layout import Line, Options, render

__all__ = ["script", "show"]


def script(node: Any, **options: Any) -> str:
    """Give a node's script. `Options` lists the options."""
    printer = Printer(Options.of(options))
    with deep_recursion():
        write(node, printer)
    header = [
        Line(0, f"# from tirjit.script import {dialect} as {prefix}")
        for dialect, prefix in printer.imports.items()
    ]
    return render([*header, *[Line(0, "")] * bool(header), *printer.lines], printer.options)


def show(node: Any, style: str | None = None, black_format: bool = False, **options: Any) -> None:
    """Print a node's script, in colour on a terminal or in a notebook.

    `style` is "light", "dark", "ansi" or the name of a Pygments style.
    """
    show_python(script(node, **{"show_meta": False, **options}), style)

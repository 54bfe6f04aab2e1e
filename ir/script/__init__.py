"""TVMScript: programs written as Python source, and printed back as such.

The modules here know no dialect. A dialect is a `Parser` subclass with a `FunctionDecorator` that
starts it, as in `tir/`, and the functions that it registers with the printer.
"""

__all__: list[str] = []

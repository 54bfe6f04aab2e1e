"""TVMScript: `from tirjit.script import ir as I, relax as R, tir as T`."""

from . import ir, parser, relax, tir, tirx
from .parser import from_source, ir_module, parse

__all__ = ["from_source", "ir", "ir_module", "parse", "parser", "relax", "tir", "tirx"]

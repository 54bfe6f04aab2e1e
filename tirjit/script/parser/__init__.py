"""The parser's entry points."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from ...ir.error import InvalidTypeError
from ...ir.script.text import parse_text
from ...ir.script.tir.entry import parse_fragment
from . import ir, relax, tir
from .ir import ir_module
from .tir import prim_func

__all__ = ["from_source", "ir", "ir_module", "parse", "prim_func", "relax", "tir"]


def from_source(
    program: str,
    extra_vars: Mapping[str, Any] | None = None,
    check_well_formed: bool = True,
    s_tir: bool = True,
) -> Any:
    """Parse a script's text, in which the dialects are predefined. It runs as Python code does."""
    if not isinstance(program, str):
        raise InvalidTypeError(f"expected the text of a script, got {type(program).__name__}")
    dialects = {"T": tir, "tir": tir, "R": relax, "I": ir, "ir": ir, "tvm": import_module("tirjit")}
    return parse_text(
        program, {**dialects, **(extra_vars or {})}, parse_fragment, check_well_formed
    )


parse = from_source

"""The names of blocks, which are unique within a function while it is being scheduled."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any

from ..ir.module import IRModule
from ..ir.tir import Block, BlockRealize, PrimFunc
from ..ir.tir.transform import prim_func_pass
from ..ir.transform import Pass, PassContext
from ..ir.traversal import deep_recursion
from .sref import nearest_statements, with_replaced

__all__ = ["ROOT", "CanonicalizeBlockNames", "free_name", "root_block"]

ROOT = "root"


def free_name(stem: str, is_taken: Callable[[str], bool]) -> str:
    """Give `stem` if it is free, else the first free one of `stem_1`, `stem_2` and so on."""
    candidates = (f"{stem}_{number}" if number else stem for number in count())
    return next(name for name in candidates if name != ROOT and not is_taken(name))


def root_block(function: PrimFunc) -> Block | None:
    """Give the block without iterators that is the function's whole body, if there is one."""
    body = function.body
    return body.block if isinstance(body, BlockRealize) and not body.block.iter_vars else None


def CanonicalizeBlockNames() -> Pass:
    """Name the root block `root`, and the others `block_0`, `block_1` and so on, in order.

    Kernels that are structurally equal then have the same names, so one trace fits them all.
    """

    @deep_recursion()
    def rename(function: PrimFunc, module: IRModule, context: PassContext) -> PrimFunc:
        numbers = count(-1 if root_block(function) else 0)

        def visit(holder: Any) -> Any:
            if isinstance(holder, Block):
                number = next(numbers)
                holder = holder.replace(name_hint=ROOT if number < 0 else f"block_{number}")
            for inner, route in nearest_statements(holder):
                holder = with_replaced(holder, route, visit(inner))
            return holder

        return function.with_body(visit(function).body)

    renaming: Pass = prim_func_pass(rename, opt_level=0, name="tir.CanonicalizeBlockNames")
    return renaming

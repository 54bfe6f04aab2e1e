"""TIR statements."""

from ..ir.tir import BufferRegion, MatchBufferRegion
from ..ir.tir.stmt import *  # noqa: F403

# ruff: noqa: F405
__all__ = [
    "Allocate",
    "AssertStmt",
    "AttrStmt",
    "Block",
    "BlockRealize",
    "BufferRegion",
    "BufferStore",
    "DeclBuffer",
    "Evaluate",
    "For",
    "ForKind",
    "IfThenElse",
    "LetStmt",
    "MatchBufferRegion",
    "SeqStmt",
    "Stmt",
    "While",
]

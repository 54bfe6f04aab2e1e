"""The intrinsics that the source of a Relax function adds to those of a kernel.

A Relax function keeps its values in a frame of int64 registers. Most intrinsics take the frame and
then constants, which are numbers of registers. Each becomes one call of its namesake in
`backends/graph/compiled/`, with the constants as a table, so that a graph of thousands of
kernels compiles quickly. Exported libraries use them, so none may go or change its meaning.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir as llvm

from .kinds import I32, I64, INTEGER, NOTHING, Code, Operand, Primitive, primitive

OPERATIONS = (
    *("reserve", "hold", "drop", "make_writable", "run_kernel", "is_running", "enter", "leave"),
    *("give_tensor", "give_result", "give_object", "give_integers", "call_python", "check"),
    *("take_tensor", "take_object", "take_integers"),
)


def _call(code: Code, name: str, frame: Operand, numbers: Sequence[int]) -> Any:
    module, array = code.builder.module, llvm.ArrayType(I64, 1 + len(numbers))
    table = llvm.GlobalVariable(module, array, f"operands.{len(module.globals)}")
    table.linkage, table.global_constant = "private", True
    table.initializer, table.type = array([len(numbers), *numbers]), frame.raw.type
    return code.call(f"tirjit.{name}", I64, frame.raw, table)


class _Operation(Primitive):
    def __init__(self, name: str) -> None:
        super().__init__(lambda *kinds: INTEGER, self._generate)
        self.name = name

    def _generate(self, code: Code, frame: Operand, *operands: Operand) -> Any:
        return _call(code, self.name, frame, [each.kind.literal for each in operands])


@primitive(NOTHING)
def in_order(code: Code, frame: Operand, rows: Operand) -> None:
    """Call operations from a global tuple, with a row for each. Numba is slow on long functions."""
    for operation, *numbers in rows.kind.value:
        _call(code, operation.name, frame, numbers)


def _saturating(intrinsic: str, *rest: Any) -> Primitive:
    return primitive(INTEGER)(
        lambda code, a, b: code.call(f"llvm.{intrinsic}.sat.i64", I64, a.raw, b.raw, *rest)
    )


_ARITHMETIC = {
    "size_add": _saturating("sadd"),
    "size_subtract": _saturating("ssub"),
    "size_multiply": _saturating("smul.fix", I32(0)),
}
"""These saturate. A size that wrapped could be small enough to allocate, and then be overrun."""

globals().update({name: _Operation(name) for name in OPERATIONS}, **_ARITHMETIC)
__all__ = [*OPERATIONS, *_ARITHMETIC, "in_order"]

"""The converter for `Det`."""

from typing import Any

from ....ir import te, tir
from ....ir.dtype import FLOAT64, INT64
from ....ir.error import InvalidValueError
from ....ir.operators.statements import loops, named, store, tasks, with_scratch
from ....ir.te import Tensor
from ....ir.tir import Buffer, PrimExpr, Stmt, op
from ....ir.tir.intrinsics import any_of, select
from ..node import Node, converts
from .kernels import computed
from .layout import reshaped

__all__: list[str] = []


def determinant(x: Tensor) -> Any:
    """Gaussian elimination of each matrix of a batch, with partial pivoting, in float64."""
    size = op.cast(x.shape[1], INT64)
    a = tir.decl_buffer((size, size), FLOAT64, "matrix")
    product, best = tir.decl_buffer((1,), FLOAT64, "product"), tir.decl_buffer((1,), INT64, "best")

    def eliminate(k: PrimExpr) -> Stmt:
        def compare(i: PrimExpr) -> Stmt:
            value = a[k + i, k]  # NaN becomes the pivot, and so reaches the result.
            wins = any_of(
                op.absolute(value) > op.absolute(a[best[0], k]), op.not_equal(value, value)
            )
            return tir.IfThenElse(wins, store(best, [0], k + i), None)

        def swap(j: PrimExpr) -> Stmt:
            move = store(a, [k, j], a[best[0], j])
            return named(a[k, j], lambda old: tir.sequence(move, store(a, [best[0], j], old)))

        def subtract(i: PrimExpr) -> Stmt:
            def row(factor: PrimExpr) -> Stmt:
                return loops(
                    [size - k - 1],
                    lambda j: store(a, [i, k + 1 + j], a[i, k + 1 + j] - factor * a[k, k + 1 + j]),
                    "j",
                )

            return named(select(op.equal(a[k, k], 0), a[k, k], a[i, k] / a[k, k]), row)

        return tir.sequence(
            store(best, [0], k),
            loops([size - k], compare),
            loops([size], swap, "j"),
            store(product, [0], product[0] * select(op.equal(best[0], k), a[k, k], -a[k, k])),
            loops([size - k - 1], lambda i: subtract(k + 1 + i)),
        )

    def body(_: list[Buffer], outputs: list[Buffer]) -> Stmt:
        def one(n: PrimExpr) -> Stmt:
            steps = tir.sequence(
                loops([size, size], lambda i, j: store(a, [i, j], x(n, i, j))),
                store(product, [0], 1),
                loops([size], eliminate, "k"),
                store(outputs[0], [n], product[0]),
            )
            return with_scratch([a, product, best], steps)

        return tasks(x.shape[:1], one, "determinant")

    return te.extern(x.shape[:1], [x], body, "determinant", x.dtype)


@converts("Det", since=11)
def _det(node: Node) -> Any:
    shape = node.shape()
    if len(shape) < 2 or not node.sizes.unify(*shape[-2:]):
        raise InvalidValueError(f"it takes square matrices, not the shape {shape}")
    matrices = reshaped(node, node[0], [node.sizes.product(shape[:-2]), shape[-1], shape[-1]])
    return reshaped(node, computed(node, determinant, matrices), shape[:-2])

"""The loops of Winograd's convolution. The innermost of each stage is over channels.

    for each chunk of tiles:
        for each tile:
            gather its inputs, and transform their columns and then their rows
        for each point:
            products[point] = inputs[point] @ weights[point]
        for each tile:
            transform back its columns and then its rows
            if a result is not finite:
                compute the tile the plain way
            apply the epilogue, and store

The transforms mix all inputs of a tile, so an infinity would spread to outputs that it does not
belong to, and finite inputs could overflow. Both leave a result that is not finite.

Each stage is in a scope of its own, so that the rules schedule it where it stands.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....ir import tir
from ....ir.arith import Analyzer, simplify_index
from ....ir.dtype import INT64
from ....ir.tir import Buffer, PrimExpr, Stmt, Var, op
from ....ir.tir.function import CONSTANT_PARAMS
from ....ir.tir.intrinsics import all_of, if_then_else
from ....ir.tir.nests import with_lets
from ..chunks import Chunks
from ..stages import Map, StageWriter, assigned, finished, serial, with_replaced
from .matching import Convolution
from .plan import Plan
from .transforms import Let

__all__ = ["winograd_kernel"]

_ZERO = tir.const(0, "float32")
_WRITER = StageWriter("winograd")
_buffer, _scope, _stage = _WRITER.buffer, _WRITER.scope, _WRITER.stage


def winograd_kernel(kernel: tir.PrimFunc, found: Convolution, plan: Plan) -> tir.PrimFunc:
    """Give the kernel with the convolution replaced, and the transformed weights first."""
    writer = _Writer(found, plan)
    chunks = Chunks(plan.chunk, plan.is_serial).over(writer.tiles, writer.chunk)
    kernel = with_replaced(
        kernel, found.statement, chunks, found.result, found.padding, found.epilogue
    )
    handle = Var(writer.weights.name, "handle")
    return kernel.without_attr(CONSTANT_PARAMS).replace(
        params=(handle, *kernel.params),
        buffer_map={handle: writer.weights, **kernel.buffer_map},
    )


def _transformed(
    transform: Callable[[Sequence[PrimExpr], Let], list[PrimExpr]],
    sources: Sequence[PrimExpr],
    targets: Sequence[PrimExpr],
) -> Stmt:
    values: dict[Var, PrimExpr] = {}

    def let(value: PrimExpr) -> PrimExpr:
        values[var := Var(f"part{len(values)}", value.dtype)] = value
        return var

    return with_lets(values, tir.sequence(*map(assigned, targets, transform(sources, let))))


def _extended(found: Convolution) -> Map:
    """Give the padded image, with zeros beyond it for the last tiles."""
    axes = [Var(name, INT64) for name in "nyxc"]
    value = found.padding.at(axes) if found.padding else found.image[tuple(axes)]
    tests = list(map(op.less, axes[1:3], found.image.shape[1:3]))
    match value:
        case tir.Call(intrinsic="if_then_else", args=(test, inner, tir.FloatImm(value=0))):
            analyzer = Analyzer()  # Each test that is left out saves time in every later proof.
            with analyzer.constraint_scope(test):
                tests = [test, *(each for each in tests if not analyzer.can_prove(each))]
            value = inner
    return Map(found.statement, found.image, axes, if_then_else(all_of(*tests), value, _ZERO))


class _Writer:
    def __init__(self, found: Convolution, plan: Plan) -> None:
        self.found, self.plan, self.transforms = found, plan, plan.transforms
        self.side, self.points = plan.transforms.outputs, plan.transforms.points
        self.outputs, _, _, self.inputs = found.weights.shape
        self.batch, self.height, self.width, _ = found.result.shape
        self.down, self.across = (
            simplify_index(op.ceildiv(size, self.side)) for size in (self.height, self.width)
        )
        self.tiles = simplify_index(self.batch * self.down * self.across)
        self.image = _extended(found)
        self.weights = _buffer("weights", self.points**2, self.inputs, self.outputs)
        self.data = _buffer("data", self.points**2, plan.chunk, self.inputs)
        self.products = _buffer("products", self.points**2, plan.chunk, self.outputs)

    def chunk(self, first: PrimExpr, rows: PrimExpr) -> Stmt:
        def product(point: Var, row: Var, k: Var, c: Var) -> Stmt:
            term = self.data[point, row, c] * self.weights[point, c, k]
            return assigned(self.products[point, row, k], term)

        return _scope(
            "chunk",
            (self.data, self.products),
            serial("tile", rows, lambda row: self._inputs(first + row, row)),
            _stage("product", (self.points**2, rows, self.outputs, self.inputs), product, sums=1),
            serial("tile", rows, lambda row: self._outputs(first + row, row)),
        )

    def _corner(self, tile: PrimExpr) -> list[PrimExpr]:
        """Give the image that a tile is in, and its first row and column."""
        band = tile // self.across
        return [band // self.down, band % self.down * self.side, tile % self.across * self.side]

    def _gathered(self, name: str, window: Buffer, n: PrimExpr, y: PrimExpr, x: PrimExpr) -> Stmt:
        def copy(i: Var, j: Var, c: Var) -> Stmt:
            return assigned(window[i, j, c], self.image.at((n, y + i, x + j, c)))

        return _stage(name, window.shape, copy)

    def _inputs(self, tile: PrimExpr, row: PrimExpr) -> Stmt:
        size, every, forward = self.points, range(self.points), self.transforms.forward
        patch, half = (_buffer(name, size, size, self.inputs) for name in ("patch", "half_data"))

        def columns(j: Var, c: Var) -> Stmt:
            return _transformed(
                forward, [patch[i, j, c] for i in every], [half[i, j, c] for i in every]
            )

        def rows(i: Var, c: Var) -> Stmt:
            targets = [self.data[i * size + j, row, c] for j in every]
            return _transformed(forward, [half[i, j, c] for j in every], targets)

        return _scope(
            "inputs",
            (patch, half),
            self._gathered("gather", patch, *self._corner(tile)),
            _stage("input_columns", (size, self.inputs), columns),
            _stage("input_rows", (size, self.inputs), rows),
        )

    def _outputs(self, tile: PrimExpr, row: PrimExpr) -> Stmt:
        side, size, backward = self.side, self.points, self.transforms.backward
        half = _buffer("half_result", side, size, self.outputs)
        result, total = _buffer("result", side, side, self.outputs), _buffer("total")
        n, y, x = self._corner(tile)
        height, width = op.minimum(side, self.height - y), op.minimum(side, self.width - x)

        def columns(j: Var, k: Var) -> Stmt:
            sources = [self.products[i * size + j, row, k] for i in range(size)]
            return _transformed(backward, sources, [half[i, j, k] for i in range(side)])

        def rows(i: Var, k: Var) -> Stmt:
            sources = [half[i, j, k] for j in range(size)]
            return _transformed(backward, sources, [result[i, j, k] for j in range(side)])

        def finish(i: Var, j: Var, k: Var) -> Stmt:
            at = (n, y + i, x + j, k)
            return finished(self.found.result, self.found.epilogue, result[i, j, k], at)

        # The sum is finite only if each term is. If it overflows by itself, only time is lost.
        is_finite = op.absolute(total[()]) < float("inf")
        return _scope(
            "outputs",
            (half, result, total),
            _stage("output_columns", (size, self.outputs), columns),
            _stage("output_rows", (side, self.outputs), rows),
            _stage("total", result.shape, lambda *at: assigned(total[()], result[at]), sums=3),
            tir.IfThenElse(op.logical_not(is_finite), self._plain(result, n, y, x)),
            _stage("finish", (height, width, self.outputs), finish),
        )

    def _plain(self, result: Buffer, *corner: PrimExpr) -> Stmt:
        """Compute a tile as the program wrote it."""
        window, weights = (
            _buffer("window", self.points, self.points, self.inputs),
            self.found.weights,
        )

        def term(y: Var, x: Var, k: Var, i: Var, j: Var, c: Var) -> Stmt:
            return assigned(result[y, x, k], window[y + i, x + j, c] * weights[k, i, j, c])

        return _scope(
            "fallback",
            (window,),
            self._gathered("window", window, *corner),
            _stage("plain", (*result.shape, *weights.shape[1:]), term, sums=3),
        )

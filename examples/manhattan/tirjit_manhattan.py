"""`relax.op.example.manhattan`, the distances between two sets of points, and how to run it."""

import tirjit
from tirjit import te
from tirjit.plugins import Host, Operator, RuleSpec, Stage, conformed, same_dtype
from tirjit.tir import pattern as P


def manhattan(x: te.Tensor, y: te.Tensor):
    """Give `sum(abs(x[i] - y[j]))` for each row `i` of `x` and each row `j` of `y`."""
    if x.ndim != 2 or y.ndim != 2 or not same_dtype(x, y).is_float:
        raise ValueError("`manhattan` takes two matrices of floats, with a point in each row")
    y = conformed(y, (y.shape[0], x.shape[1]), "the points must have as many coordinates")
    k = te.reduce_axis((0, x.shape[1]), "k")
    shape = x.shape[0], y.shape[0]
    return te.compute(shape, lambda i, j: te.sum(te.abs(x[i, k] - y[j, k]), axis=k), "distance")


D, X, Y = P.buffers("D X Y")
i, j, k = P.wildcards("i j k")
DISTANCE = P.store(D[i, j], D[i, j] + P.call("fabs", X[i, k] - Y[j, k]))


def schedule_distances(stage: Stage) -> bool:
    """Compare a few points with a few others at once, so that each load is used several times."""
    sch = stage.sch
    # The rule goes by what a block computes, since fusion may rename it.
    found = DISTANCE.match(sch.get(stage.block).body)
    if not (found and stage.is_plain and len(stage.loops) == 3):
        return False
    rows, columns, depth = stage.loops
    side = stage.choose("side", 4 if stage.machine.vector_registers >= 32 else 3, 2)
    row_tiles, row = sch.split(rows, [None, side])
    column_tiles, column = sch.split(columns, [None, side])
    sch.reorder(row_tiles, column_tiles, depth, row, column)
    sch.unroll(row)
    sch.unroll(column)
    lanes = stage.machine.vector_bytes // found[D].dtype.itemsize
    sch.annotate(depth, "tirjit.reduce_lanes", lanes)
    stage.tasks = [row_tiles, column_tiles]  # Threads share these, if there is enough work.
    stage.hosts = [Host(row_tiles)]  # What computes `x` may do so here, a few rows at a time.
    return True


@tirjit.hookimpl
def tirjit_operators():
    return [Operator("relax.example.manhattan", manhattan)]


@tirjit.hookimpl
def tirjit_schedule_rules():
    return [RuleSpec("example.distances", schedule_distances)]

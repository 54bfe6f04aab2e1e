"""A turn that updates one row takes no longer for a larger tensor."""

import numpy as np
import pytest

import tirjit
from support.timing import best_seconds
from tirjit import relax, tir
from tirjit.relax import op

COLUMNS, TOUCHED_ROWS, TURNS = 64, 64, 1_000_000
UPDATES = {
    "slice_scatter": lambda table, at, row: op.slice_scatter(table, row, at, at + 1, 1),
    "scatter_nd": lambda table, at, row: op.scatter_nd(table, op.full((1, 1), at, "int64"), row),
}


def updating(update):
    """Give `main(turns, table)`, each of whose turns writes a row from the one before it."""
    turns = relax.Var("turns", relax.PrimStructInfo("int64"))
    table = relax.Var("table", relax.TensorStructInfo((tir.Var("n", "int64"), COLUMNS), "int32"))

    def turn(counter, table):
        row = op.take(table, op.full((1,), counter % TOUCHED_ROWS, "int64"), axis=0)
        return [update(table, (counter + 1) % TOUCHED_ROWS, op.add(row, relax.const(1)))]

    builder = relax.BlockBuilder()
    with builder.function("main", [turns, table]):
        builder.emit_func_output(builder.emit_loop(turns, [table], turn)[0])
    return tirjit.compile(builder.finalize())["main"]


@pytest.mark.parametrize("name", UPDATES)
def test_a_turn_is_independent_of_the_size_of_the_tensor(name, benchmark, target):
    main = updating(UPDATES[name])
    small, large = (np.zeros((rows, COLUMNS), "int32") for rows in (TOUCHED_ROWS, 1 << 14))
    assert benchmark(main, 1000, large).numpy().max() == 1000
    few, many = best_seconds(lambda: main(TURNS, small), lambda: main(TURNS, large), repeat=5)
    target("time with 16,384 rows / time with 64", many / few, at_most=1.2)

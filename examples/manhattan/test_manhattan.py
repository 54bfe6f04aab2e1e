import numpy as np
import pytest

import tirjit
from tirjit import relax


def graph(x_shape, y_shape):
    x = relax.Var("x", relax.TensorStructInfo(x_shape, "float32"))
    y = relax.Var("y", relax.TensorStructInfo(y_shape, "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x, y]):
        builder.emit_func_output(builder.emit(relax.op.example.manhattan(x, y)))
    return builder.get()


@pytest.mark.parametrize("rows", [9, tirjit.tir.Var("n", "int64")], ids=["static", "symbolic"])
def test_distances(rows):
    random = np.random.default_rng(0)
    x, y = random.random((9, 37), "float32"), random.random((6, 37), "float32")
    machine = relax.VirtualMachine(tirjit.compile(graph((rows, 37), y.shape)), tirjit.cpu())
    expected = np.abs(x[:, None] - y).sum(axis=-1)
    np.testing.assert_allclose(machine["main"](x, y).numpy(), expected, rtol=1e-5)


def test_the_rule_schedules_the_kernel():
    kernels = relax.transform.LegalizeOps()(graph((64, 32), (64, 32)))
    sch = tirjit.auto_schedule(kernels)
    steps = " ".join(step.kind.name.lower() for step in sch.trace.insts)
    assert "split split reorder unroll unroll annotate" in steps


def test_points_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="as many coordinates"):
        graph((9, 37), (6, 36))

"""SimplifyKernelSizes."""

import random

import numpy as np
import pytest

import tirjit
from support.graphs import assert_same_graph, graph_of
from tirjit import relax, te, tir
from tirjit.relax import transform

op = relax.op
H, W = tir.SizeVar("h", "int64"), tir.SizeVar("w", "int64")


def emit(value):
    return relax.BlockBuilder.current().emit(value)


def flat(x):
    _, _, height, width = x.struct_info.shape
    return op.reshape(x, (1, 2, height * width, 1))


STEPS = (
    lambda x: op.nn.max_pool2d(x, (3, 3), (2, 2), (1, 1)),
    lambda x: op.nn.avg_pool2d(x, (1, 1), (3, 2)),
    lambda x: op.nn.pad(x, [0, 0, 0, 0, 1, 0, 2, 1]),
    lambda x: op.concat([x, x], 2),
    lambda x: op.permute_dims(x, (0, 1, 3, 2)),
    lambda x: op.subtract(x, op.mean(x, (2, 3), keepdims=True)),
    flat,
)


def simplified(compute):
    before = transform.LegalizeOps()(graph_of(compute, (1, 2, H, W)))
    after = transform.SimplifyKernelSizes()(before)
    assert relax.analysis.well_formed(after)
    return before, after


def signatures(module):
    """Give each kernel's scalar parameters and the number of formulas in its shapes."""
    for kernel in module.functions_of(tir.PrimFunc).values():
        sizes = [size for buffer in kernel.buffer_map.values() for size in buffer.shape]
        formulas = [size for size in sizes if not isinstance(size, tir.Var | tir.IntImm)]
        yield len(kernel.params) - len(kernel.buffer_map), len(formulas)


@pytest.mark.parametrize("seed", range(12))
def test_a_drawn_chain_keeps_its_values_and_needs_no_scalars(seed):
    draw = random.Random(seed)

    def chain(x):
        for step in draw.choices(STEPS, k=4):
            x = emit(step(x))
        return x

    before, after = simplified(chain)
    assert not any(scalars for scalars, _ in signatures(after))
    for height, width in ((1, 1), (draw.randint(2, 9), draw.randint(2, 9))):
        image = np.random.default_rng(seed).random((1, 2, height, width), "float32")
        assert_same_graph(before, after, [image])


def test_related_sizes_keep_their_relation():
    _, after = simplified(lambda x: STEPS[0](emit(STEPS[0](x))))
    assert list(signatures(after)) == [(0, 2), (0, 2)]
    assert "checked_index" not in tirjit.lower(after).script()


def test_two_areas_become_independent():
    def scores(x):
        fine = emit(STEPS[0](x))
        keys = emit(op.permute_dims(flat(emit(STEPS[0](fine))), (0, 1, 3, 2)))
        return op.matmul(emit(flat(fine)), keys)

    before, after = simplified(scores)
    (name,) = (e for e in after.get_global_vars() if e.name_hint == "matmul")
    assert list(signatures(tirjit.IRModule({name: after[name]}))) == [(0, 0)]
    assert_same_graph(before, after, [np.arange(126, dtype="float32").reshape(1, 2, 9, 7)])


def test_a_size_that_is_used_apart_from_its_formula_stays():
    def scaled(x):
        half = emit(STEPS[0](x))
        make = lambda y: te.compute(y.shape, lambda *at: y[at] * H.astype("float32"))  # noqa: E731
        return relax.BlockBuilder.current().emit_te(make, half)

    before, after = simplified(scaled)
    assert sorted(signatures(after)) == [(0, 2), (1, 2)]
    assert_same_graph(before, after, [np.ones((1, 2, 5, 4), "float32")])

"""UseRunningSoftmax."""

import numpy as np
import pytest

import tirjit
from support.graphs import graph_of, run_graph
from tirjit import relax, tir
from tirjit.ir.traversal import find
from tirjit.passes.graph import attention
from tirjit.passes.graph.attention.plan import Plan, Strip

op, nn = relax.op, relax.op.nn
N, M = (tir.Var(name, "int64") for name in "nm")
SMALL = Plan((Strip(4, 3), Strip(2, 2), Strip(1, 1)), keys=3)


def fused(module, target="llvm -mcpu=znver3 -num-cores=2"):
    with tirjit.target.Target(target):
        return relax.get_pipeline("default")(module)


def strips(module):
    names = (block.name_hint for f in module.functions.values() for block in find(f, tir.Block))
    return [int(name.split("_")[1]) for name in names if name.endswith("_strip")]


def softmax_product(q, k, v):
    return op.matmul(nn.softmax(op.matmul(q, op.permute_dims(k, [0, 2, 1]))), v)


def expected(q, k, v):
    scores = q.astype(float) @ k.astype(float).swapaxes(1, 2)
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(-1, keepdims=True) @ v


def normal(*shapes):
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape, "float32") for shape in shapes]


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(attention, "plan_for", lambda *_: SMALL)


QKV = (1, 6, 2, 3), (1, 7, 2, 3), (1, 7, 2, 2)
FORMS = {
    "causal": (lambda *x: nn.attention(*x, causal_mask="BottomRight", window_size=2), QKV),
    "biased": (lambda *x: nn.attention(*x, scale=2.0), (*QKV, (1, 2, 6, 7))),
    "grouped": (nn.attention, ((2, 5, 4, 3), (2, 4, 2, 3), (2, 4, 2, 2))),
    "heads_first": (
        lambda q, k, v, x: op.permute_dims(nn.attention(q, k, v), [0, 2, 1, 3]) + op.exp(x),
        (*QKV, (1, 2, 6, 2)),
    ),
    "heads_merged": (lambda *x: op.reshape(nn.attention(*x), [6, 4]), QKV),
    "written_out": (softmax_product, ((2, 7, 3), (2, 6, 3), (2, 6, 2))),
    "by_hand": (
        lambda q, k, v: op.matmul(
            (e := op.exp((s := op.matmul(q, k)) - op.max(s, 1, True))) / op.sum(e, 1, True), v
        ),
        ((3, 2), (2, 5), (5, 4)),
    ),
    "keys_transposed": (
        lambda q, k, v: op.matmul(nn.softmax(op.tanh(op.matmul(op.abs(q), k))), op.abs(v)),
        ((3, 2), (2, 5), (5, 4)),
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_forms(small, name):
    compute, shapes = FORMS[name]
    module, arrays = graph_of(compute, *shapes), normal(*shapes)
    assert strips(after := fused(module)) == [4, 2, 1]
    assert relax.analysis.well_formed(after)
    np.testing.assert_allclose(run_graph(after, arrays), run_graph(module, arrays), atol=2e-6)


@pytest.mark.parametrize(
    "compute",
    [
        lambda q, k, v: op.matmul(nn.softmax(op.matmul(q, k), axis=0), v),
        lambda q, k, v: op.matmul(op.square(nn.softmax(op.matmul(q, k))), v),
        lambda q, k, v: op.matmul(nn.log_softmax(op.matmul(q, k)), v),
        lambda q, k, v: relax.Tuple([w := nn.softmax(op.matmul(q, k)), op.matmul(w, v)]),
        lambda q, k, v: op.matmul(nn.softmax((s := op.matmul(q, k)) + op.permute_dims(s)), v),
    ],
)
def test_what_is_left_alone(small, compute):
    assert not strips(fused(graph_of(compute, *[(5, 5)] * 3)))


@pytest.fixture(scope="module")
def compiled():
    module = fused(graph_of(softmax_product, (2, N, 8), (2, M, 8), (2, M, 5)), "llvm")
    assert strips(module)[-1] == 1
    machine = relax.VirtualMachine(tirjit.compile(module), tirjit.cpu())
    return lambda *arrays: np.from_dlpack(machine["main"](*arrays))


def test_open_sizes(compiled):
    for queries in (0, 1, 3, 9, 16, 31, 50, 70):
        for keys in (0, 1, 7, 504, 505, 1300):
            arrays = normal((2, queries, 8), (2, keys, 8), (2, keys, 5))
            np.testing.assert_allclose(compiled(*arrays), expected(*arrays), atol=1e-5)


@pytest.mark.parametrize("queries", [1, 50])
@np.errstate(invalid="ignore")
def test_the_range_is_kept(compiled, queries):
    q, k, v = normal((2, queries, 8), (2, 1200, 8), (2, 1200, 5))
    q = np.abs(q)
    np.testing.assert_allclose(compiled(q, k, np.full_like(v, 3e38)), 3e38, 1e-4)
    v[0, 700, 1], v[1, 3, 2] = np.inf, np.nan
    np.testing.assert_allclose(compiled(q, k, v), expected(q, k, v), atol=1e-5)
    k[0, :600], k[1] = -np.inf, -np.inf  # A whole block is masked, and a whole row.
    np.testing.assert_allclose(compiled(q, k, v), expected(q, k, v), atol=1e-5)


def test_the_error_does_not_grow_with_the_keys(compiled):
    q, k, v = (np.full(s, 0.7, "float32") for s in ((2, 20, 8), (2, 400_000, 8), (2, 400_000, 5)))
    np.testing.assert_allclose(compiled(q, k, v), 0.7, 1e-5)


@pytest.mark.parametrize(
    ("queries", "keys", "is_running"), [(N, 64, True), (512, 4096, True), (2, 512, False)]
)
def test_the_way_is_chosen_by_its_work(queries, keys, is_running):
    module = graph_of(softmax_product, (2, queries, 64), *[(2, keys, 64)] * 2)
    assert bool(strips(fused(module))) == is_running


def test_threads_share_the_strips_of_one_head():
    module = fused(graph_of(softmax_product, (N, 4096, 8), *[(N, 4096, 8)] * 2))
    sch = tirjit.auto_schedule(module, target="llvm -mcpu=znver3 -num-cores=2")
    loops = (loop for f in sch.mod.functions.values() for loop in find(f, tir.For))
    (tasks,) = (loop for loop in loops if loop.kind is tir.ForKind.PARALLEL)
    assert isinstance(tasks.extent, tir.Mul)


def test_half_precision_rounds_once(small):
    module = graph_of(nn.attention, *QKV, dtype="float16")
    arrays = [each.astype("float16") for each in normal(*QKV)]
    assert strips(after := fused(module))
    np.testing.assert_allclose(run_graph(after, arrays), run_graph(module, arrays), 1e-3)


def test_scores_that_are_integers():
    def compute(q, k, v):
        scores = op.matmul(q, k)
        powers = op.exp(op.astype(scores - op.max(scores, -1, True), "float32"))
        return op.matmul(powers / op.sum(powers, -1, True), op.astype(v, "float32"))

    assert not strips(fused(graph_of(compute, (2, 70, 8), (2, 8, 70), (2, 70, 8), dtype="int32")))

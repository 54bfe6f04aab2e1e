"""The rules keep results on any shape, reach vector code, and leave a trace that replays."""

import random
from dataclasses import replace

import numpy as np
import pytest

import tirjit
from support.running import assert_same_results
from tirjit import te, tir, topi
from tirjit.ir import services
from tirjit.ir.machine import named_machine
from tirjit.ir.traversal import find
from tirjit.schedule.rules import BUILTIN_RULES, Choices, apply_rules
from tirjit.script import tir as T

# Caches this small make little kernels take the paths that are meant for large ones.
MACHINES = [
    replace(named_machine(name), l1_bytes=l1, l2_bytes=l2, threads=threads)
    for name, l1, l2, threads in [
        ("skylake-avx512", 32768, 1 << 20, 2),
        ("haswell", 512, 2048, 3),
        ("x86-64", 256, 1024, 1),
    ]
]


def operator(name, **attributes):
    def apply(*operands):
        definition = services.operators.get()[f"relax.{name}"]
        return definition.apply(list(operands), definition.complete(attributes))

    return apply


def einsum(subscripts):
    return lambda *operands: operator("einsum", subscripts=subscripts)(list(operands))


def attention(q, k, v):
    scores = einsum("bid,bjd->bij")(q, k) * 0.5
    return einsum("bij,bjd->bid")(operator("nn.softmax")(scores), v)


def late_attention(q, k, v):
    powers = operator("exp")(einsum("bid,bjd->bij")(q, k) * 0.1)
    return einsum("bij,bjd->bid")(powers, v) / operator("sum", axis=2, keepdims=True)(powers)


def padding_filter(x, w):
    k, length = te.reduce_axis((0, 3)), x.shape[1]

    def cell(o, c, i):
        is_inside = te.all(i + k >= 1, i + k - 1 < length)
        return te.sum(te.if_then_else(is_inside, x[c, i + k - 1], 1.0) * w[o, k], axis=k)

    return te.compute((w.shape[0], *x.shape), cell)


def blur(x):
    rows, columns = x.shape
    wide = te.compute((rows, columns - 2), lambda i, j: x[i, j] + x[i, j + 1] + x[i, j + 2])
    return te.compute((rows - 2, columns - 2), lambda i, j: wide[i, j] * wide[i + 2, j])


def convolution(**attributes):
    return lambda x, w: operator("nn.relu")(operator("nn.conv2d", **attributes)(x, w))


def distances(a, b):
    k = te.reduce_axis((0, a.shape[1]))
    shape = (a.shape[0], b.shape[0])
    return te.compute(shape, lambda i, j: te.max(te.abs(a[i, k] - b[j, k]), axis=k))


# In a shape, a letter is a size that is drawn at random, or left symbolic.
KERNELS = {
    "matmul": (einsum("ik,kj->ij"), ["mk", "kn"]),
    "matmul_nt": (einsum("ik,jk->ij"), ["mk", "nk"]),
    "matmul_tn": (einsum("ki,kj->ji"), ["km", "kn"]),
    "batched": (einsum("bik,bkj->bij"), [(2, "m", "k"), (2, "k", "n")]),
    "epilogue": (lambda a, b, c: operator("tanh")(a @ b + c), ["mk", "kn", "n"]),
    "matvec": (einsum("ik,k->i"), ["mk", "k"]),
    "vecmat": (einsum("k,kj->j"), ["k", "kn"]),
    "distances": (distances, ["mk", "nk"]),
    "conv": (convolution(padding=1), [(1, 2, 4, "m"), ("n", 2, 3, 3)]),
    "conv_strided": (convolution(strides=2, padding=1), [(2, 1, 5, "m"), (17, 1, 3, 2)]),
    "conv_grouped": (convolution(groups=2, padding=1), [(1, 4, 3, "m"), (6, 2, 1, 3)]),
    "conv_depthwise": (convolution(groups=5, padding=1), [(1, 5, 4, "m"), (5, 1, 3, 3)]),
    "conv_nhwc": (
        convolution(data_layout="NHWC", kernel_layout="HWIO", padding=1),
        [(1, 3, "m", 2), (3, 3, 2, "n")],
    ),
    "pool": (operator("nn.avg_pool2d", pool_size=3, strides=2, padding=1), [(1, 4, 5, "m")]),
    "sum": (operator("sum"), ["mn"]),
    "column_max": (operator("max", axis=0), ["mn"]),
    "argmax": (operator("argmax", axis=1), ["mn"]),
    "softmax": (operator("nn.softmax"), ["mn"]),
    "softmax_across": (operator("nn.softmax", axis=1), [(2, "m", "n")]),
    "layer_norm": (operator("nn.layer_norm", axes=[-1]), ["mn", "n", "n"]),
    "attention": (attention, [(2, "m", 5), (2, "n", 5), (2, "n", 9)]),
    "late_attention": (late_attention, [(2, "m", 5), (2, "n", 5), (2, "n", 9)]),
    "padding_filter": (padding_filter, [(2, "m"), ("n", 3)]),
    "interleave": (operator("permute_dims"), [(3, "m")]),
    "broadcast": (lambda a, b: operator("exp")(a) * b, ["mn", ("m", 1)]),
    "blur": (blur, ["mn"]),
    "transpose": (lambda a, b: operator("permute_dims")(a) + b, ["mn", "nm"]),
}


def kernel(name, sizes, dtype="float32"):
    build, shapes = KERNELS[name]
    inputs = [te.placeholder([sizes.get(n, n) for n in shape], dtype) for shape in shapes]
    return te.create_prim_func([*inputs, build(*inputs)])


class RandomChoices(Choices):
    def __init__(self, rng):
        super().__init__()
        self.rng = rng

    def pick(self, name, options):
        return self.rng.choice(options)


def check_random_case(name, seed):
    rng = random.Random(seed)
    sizes = {letter: rng.choice([3, 4, 7, 16, 19, 34]) for letter in "mnk"}
    symbolic = {letter: te.var(letter) for letter in "mnk" if rng.random() < 0.15}
    function = kernel(name, sizes | symbolic, rng.choice(["float32", "float64"]))
    sch = tir.Schedule(function)
    apply_rules(sch, BUILTIN_RULES, rng.choice(MACHINES), RandomChoices(rng) if seed % 2 else None)
    used = {
        var.name
        for buffer in function.buffer_map.values()
        for var in find(tir.BufferRegion.full(buffer), tir.Var)
    }
    assert_same_results(
        function, tirjit.lower(sch.mod), {letter: sizes[letter] for letter in used}, tolerance=1e-4
    )
    replayed = tir.Schedule(function)
    sch.trace.apply_to_schedule(replayed, remove_postproc=False)
    tirjit.ir.assert_structural_equal(replayed.mod, sch.mod)


@pytest.mark.parametrize("name", KERNELS)
def test_rules_keep_results(name):
    for seed in range(2):
        check_random_case(name, seed + 2 * list(KERNELS).index(name))


def test_llvm_interleaves_planes_with_shuffles():
    function = kernel("interleave", {"m": 70, "n": 45, "k": 100})
    assert "shufflevector" in tirjit.compile(function).get_source("llvm")


@pytest.mark.parametrize("name", sorted(KERNELS.keys() - {"argmax", "interleave"}))
def test_the_work_is_in_vectors_with_no_checks(name):
    function = kernel(name, {"m": 70, "n": 45, "k": 100})
    lowered = tirjit.lower(tirjit.auto_schedule(function).mod)["main"]
    assert any(store.value.dtype.lanes > 1 for store in find(lowered, tir.BufferStore))
    assert all(call.intrinsic != "checked_index" for call in find(lowered, tir.Call))


@pytest.mark.parametrize("name", ["epilogue", "conv", "softmax", "transpose"])
def test_compiled_kernels_agree(name):
    function = kernel(name, {"m": 21, "n": 37, "k": 9})
    assert_same_results(function, tirjit.auto_schedule(function), target="llvm", tolerance=1e-4)


def scheduled_on(machine, function):
    sch = tir.Schedule(function)
    apply_rules(sch, BUILTIN_RULES, machine)
    return tirjit.lower(sch.mod)["main"]


def test_only_large_kernels_are_parallel():
    def is_parallel(size):
        lowered = scheduled_on(MACHINES[0], kernel("matmul", dict.fromkeys("mnk", size)))
        return any(loop.kind == tir.ForKind.PARALLEL for loop in find(lowered, tir.For))

    assert is_parallel(256) and not is_parallel(32)


def test_the_workspace_of_attention_is_linear_in_the_length():
    def workspace(length):
        inputs = [te.placeholder((2, length, 64)) for _ in range(3)]
        lowered = scheduled_on(MACHINES[0], te.create_prim_func([*inputs, attention(*inputs)]))
        return sum(each.extents[0].value for each in find(lowered, tir.Allocate))

    assert workspace(4096) <= min(4.5 * workspace(1024), 4096 * 4096 / 8)


def test_a_recurrence_is_left_in_order():
    @T.prim_func
    def running(A: T.Buffer((600, 300))):
        for i, j in T.grid(600, 299):
            with T.block("step"):
                vi, vj = T.axis.remap("SS", [i, j])
                A[vi, vj + 1] = A[vi, vj] * 0.5 + A[vi, vj + 1]

    assert_same_results(running, tirjit.auto_schedule(running), target="llvm")


def test_a_scheduled_kernel_is_left_alone():
    sch = tir.Schedule(kernel("matmul", dict.fromkeys("mnk", 32)))
    sch.unroll(sch.get_loops(sch.get_child_blocks("root")[0])[-1])
    assert not tirjit.auto_schedule(sch.mod).trace.insts


@pytest.mark.parametrize("name", ["argmax", "variance"])
def test_the_parts_of_an_open_reduction_do_not_each_repeat_its_producer(name):
    x = te.placeholder((te.var("n", dtype="int64"), 100))
    kernel = te.create_prim_func([x, operator(name, axis=0)(x)])
    sch = tirjit.auto_schedule(kernel, target="llvm -num-cores=2")
    nests = sch.mod["main"].body.block.body.seq
    readers = [[b for b in find(e, tir.Block) if b.name_hint.endswith("rf")] for e in nests]
    assert sum(map(bool, readers)) == 2
    array = np.random.default_rng(0).random((1000, 100), "float32")
    expected = array.argmax(0) if name == "argmax" else array.var(0)
    tirjit.build(sch.mod)(array, got := np.empty_like(expected))
    np.testing.assert_allclose(got, expected, 1e-5)


@pytest.mark.parametrize(("rows", "width", "is_banded"), [(10_000, 64, True), (512, 1024, False)])
def test_a_chain_goes_in_bands_if_what_its_rows_share_is_small(rows, width, is_banded):
    x, a, b = (te.placeholder((size, width)) for size in (rows, width, width))
    y = operator("matmul")(operator("nn.relu")(operator("matmul")(x, a)), b)
    lowered = scheduled_on(MACHINES[0], te.create_prim_func([x, a, b, y]))
    largest = max(each.extents[0].value for each in find(lowered, tir.Allocate))
    assert (largest < rows * width) == is_banded


@pytest.mark.parametrize("rows", [1, 37])
def test_an_operand_that_a_group_shares_is_packed_once(rows):
    a, b, k = te.placeholder((8, rows, 24)), te.placeholder((2, 50, 24)), te.reduce_axis((0, 24))
    c = te.compute((8, rows, 50), lambda h, i, j: te.sum(a[h, i, k] * b[h // 4, j, k], k))
    sch = tirjit.auto_schedule(te.create_prim_func([a, b, c]), target="llvm -num-cores=1")
    assert all(each.size.value <= 2 * 64 * 24 for each in sch.mod["main"].body.block.alloc_buffers)
    x, y = (np.random.default_rng(0).random(tuple(map(int, e.shape)), "float32") for e in (a, b))
    tirjit.build(sch.mod)(x, y, got := np.empty((8, rows, 50), "float32"))
    np.testing.assert_allclose(got, x @ y.repeat(4, 0).swapaxes(1, 2), 1e-5)


def test_grouped_attention_goes_in_bands_of_one_head():
    inputs = [te.placeholder((1, 1000, heads, 16), "float64") for heads in (4, 2, 2)]
    kernel = te.create_prim_func([*inputs, operator("nn.attention")(*inputs)])
    sizes = [
        each.extents[0].value for each in find(scheduled_on(MACHINES[0], kernel), tir.Allocate)
    ]
    assert max(sizes) <= 1000 * 200


def test_a_scan_of_an_open_number_of_short_rows_may_take_threads():
    x = te.placeholder((te.var("m", dtype="int64"), 40))
    lowered = scheduled_on(MACHINES[0], te.create_prim_func([x, topi.cumsum(x, 1)]))
    assert any(loop.kind == tir.ForKind.PARALLEL for loop in find(lowered, tir.For))


@pytest.mark.parametrize("cpu", ["haswell", "znver3", "skylake-avx512"])
def test_a_product_in_bands_does_not_scatter_its_tiles(cpu):
    q, k, v = (te.placeholder((12, 512, 64)) for _ in range(3))
    function = te.create_prim_func([q, k, v, attention(q, k, v)])
    with tirjit.target.Target(f"llvm -mcpu={cpu}"):
        lowered = tirjit.lower(tirjit.auto_schedule(function).mod)["main"]
    ramps = (e for store in find(lowered, tir.BufferStore) for e in store.indices)
    assert all(each.stride.value == 1 for each in ramps if isinstance(each, tir.Ramp))


def test_the_top_of_rows_of_an_open_length_is_ranked_in_vectors():
    x = te.placeholder((64, te.var("n", dtype="int64")))
    lowered = scheduled_on(MACHINES[0], te.create_prim_func([x, *topi.topk(x, 5)]))
    stores = [each for each in find(lowered, tir.BufferStore) if each.buffer.name == "ranks"]
    assert stores and all(each.value.dtype.lanes > 1 for each in stores)

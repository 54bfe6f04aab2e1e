"""Contractions have no cliffs, fit the machine, and pack their weights in one way."""

import random
from dataclasses import replace

import numpy as np
import pytest

import tirjit
from support.running import assert_same_results
from tirjit import te, tir, topi
from tirjit.ir import services
from tirjit.ir.machine import named_machine
from tirjit.ir.tir.function import CONSTANT_PARAMS
from tirjit.ir.tir.intrinsics import has_call
from tirjit.ir.traversal import find
from tirjit.passes.graph.weights import split_packing
from tirjit.plugins.driver.automatic import AutoSchedule
from tirjit.schedule.rules import BUILTIN_RULES, Choices, apply_rules

CPUS = ["x86-64", "znver3", "icelake-server", "neoverse-n1"]


def product(rows, depth, columns, *sizes, is_constant=False, is_transposed=False):
    a = te.placeholder((rows, depth), name="A")
    b = te.placeholder((columns, depth) if is_transposed else (depth, columns), name="B")
    result = topi.matmul(a, b, False, is_transposed)
    function = te.create_prim_func([a, b, result, *sizes])
    return function.with_attr(CONSTANT_PARAMS, [1]) if is_constant else function


def operator(name, **attributes):
    definition = services.operators.get()[f"relax.{name}"]
    return lambda *operands: definition.apply(list(operands), definition.complete(attributes))


def scheduled(function, cpu="znver3", **changes):
    sch = tir.Schedule(function)
    apply_rules(sch, BUILTIN_RULES, replace(named_machine(cpu), **changes))
    return sch.mod["main"]


def tiles(function):
    """List the rows and lanes of each register tile."""
    return [
        (int(loop.extent), int(loop.body.extent))
        for loop in find(function, tir.For)
        if loop.kind is tir.ForKind.UNROLLED and isinstance(loop.body, tir.For)
        if loop.body.kind is tir.ForKind.VECTORIZED
    ]


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("rows", [lambda a, b: a * b, lambda a, b: a * (b // 14) + 1])
def test_any_expression_of_sizes_gets_a_register_tile(rows, is_constant):
    a, b = te.var("a", "int64"), te.var("b", "int64")
    assert tiles(scheduled(product(rows(a, b), 96, 96, a, b, is_constant=is_constant)))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("size", [64, 1000, 4096])
def test_tiles_fit_the_registers_and_panels_fit_l2(cpu, size):
    machine, function = named_machine(cpu), scheduled(product(size, size, size), cpu)
    ((rows, lanes),) = tiles(function)
    vectors = lanes * 4 // machine.vector_bytes
    assert machine.vector_registers // 2 < (rows + 1) * vectors + 1 <= machine.vector_registers
    for buffer in function.body.block.alloc_buffers:
        assert np.prod([int(each) for each in buffer.shape]) * 4 <= machine.l2_bytes // 2


@pytest.mark.parametrize("cpu", CPUS[1:3])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_weights_are_packed_alike_for_any_number_of_rows(cpu, is_transposed):
    weights = np.random.default_rng(0).random((90, 200), "float32")
    weights, copies = weights.T.copy() if is_transposed else weights, set()
    for rows, threads in [(1, 1), (2, 4), (49, 1), (5000, 3), (te.var("m"), 2)]:
        function = product(rows, 90, 200, is_constant=True, is_transposed=is_transposed)
        function = scheduled(function, cpu, threads=threads, l2_bytes=threads << 14)
        copies.add(split_packing(function).packed(weights).tobytes())
    assert len(copies) == 1


@pytest.mark.parametrize("is_constant", [False, True])
def test_the_narrow_copies_of_a_tile_agree_at_every_edge(is_constant):
    m, k, n = (te.var(name, "int64") for name in "mkn")
    function = product(m, 70, 40, is_constant=True) if is_constant else product(m, k, n)
    built, generator = tirjit.compile(function), np.random.default_rng(0)
    others = [(70, 40)] if is_constant else [(0, 5), (3, 0), (1, 1), (70, 9), (65, 33), (1100, 150)]
    for rows in [*range(16), 600]:
        for depth, columns in others:
            a, b = (generator.random(s, "float32") for s in [(rows, depth), (depth, columns)])
            result = np.full((rows, columns), np.nan, "float32")
            built(a, b, result)
            np.testing.assert_allclose(result, a @ b, rtol=1e-4)


@pytest.mark.parametrize(
    ("depth", "columns", "dtype"),
    [(90, 23, "float32"), (70, 88, "float32"), (60, 44, "float64"), (999, 3, "float32")],
)
def test_half_vectors_and_shuffled_columns_give_the_product(depth, columns, dtype):
    a, b = te.placeholder((2, 37, depth), dtype), te.placeholder((2, depth, columns), dtype)
    built = tirjit.compile(te.create_prim_func([a, b, topi.matmul(a, b)]), "llvm -mcpu=znver4")
    x, y = (np.random.default_rng(0).random([*map(int, e.shape)], dtype) for e in (a, b))
    built(x, y, result := np.empty((2, 37, columns), dtype))
    np.testing.assert_allclose(result, x @ y, rtol=1e-5)


@pytest.mark.parametrize(("rows", "depth"), [(1, 301), (1, 5001), (te.var("m", "int64"), 301)])
def test_a_lone_row_has_two_sums_and_the_rows_of_a_call_round_alike(rows, depth):
    function = product(rows, depth, 77, is_constant=True)
    built = tirjit.compile(function, "llvm -mcpu=haswell")
    assert "k_pair" in built.get_source("python")
    a, b = (np.random.default_rng(0).random(s, "float32") for s in [(1, depth), (depth, 77)])
    for count in [1] if isinstance(rows, int) else [1, 2, 5, 7, 13]:
        built(a.repeat(count, 0), b, result := np.full((count, 77), np.nan, "float32"))
        np.testing.assert_allclose(result[:1], a @ b, rtol=1e-5)
        assert (result == result[0]).all()


@pytest.mark.parametrize(("columns", "steps"), [(1000, 16), (1024, 8)])
def test_an_operand_that_is_read_in_place_is_prefetched_a_block_ahead(columns, steps):
    function = tirjit.lower(scheduled(product(4, 1024, columns)))["main"]
    loops = [e for e in find(function, tir.For) if e.loop_var.name == "k_1"]
    assert loops and all(int(e.extent) == steps and has_call(e, "prefetch") for e in loops)


@pytest.mark.parametrize("columns", [200, 533])
def test_packed_panels_are_loaded_without_masks(columns):
    function = scheduled(product(117, 459, columns, is_constant=True), threads=2)
    loads = find(tirjit.lower(function)["main"], tir.BufferLoad)
    assert all(each.predicate is None for each in loads if each.buffer.name == "B_packed")


def test_only_a_symbolic_edge_gets_a_copy_with_fewer_rows():
    def after_narrowing(rows):
        module = tirjit.IRModule({"main": scheduled(product(rows, 96, 96))})
        for name in ("WidenIndices", "LowerInitBlock", "ConvertBlocksToOpaque", "NarrowLastTile"):
            module = getattr(tir.transform, name)()(module)
        return tiles(module["main"])

    (rows, lanes), narrow, *single = after_narrowing(te.var("m"))
    assert single in ([], [(1, lanes)])
    assert rows // 2 <= narrow[0] < rows and narrow[1] == lanes and len(after_narrowing(101)) == 1


def test_few_symbolic_rows_get_a_variant_that_does_not_pack():
    def variants(function):
        done = AutoSchedule()(tirjit.IRModule({"main": function}))["main"]
        body = done.body.block.body
        branches = [body.then_case, body.else_case] if isinstance(body, tir.IfThenElse) else [body]
        return [any(e.name == "B_packed" for e in find(each, tir.Buffer)) for each in branches]

    assert variants(product(te.var("m"), 1000, 1000)) == [False, True]
    assert variants(product(te.var("m"), 1000, 1000, is_constant=True)) == [True]
    assert len(variants(product(te.var("m"), 1000, 1000, is_transposed=True))) == 1


@pytest.mark.parametrize("rows", [1003, "m"])
def test_two_products_of_one_matrix_with_vectors_read_it_once(rows):
    a, x = te.placeholder((te.var("m") if rows == "m" else rows, 700)), te.placeholder((700,))
    function = te.create_prim_func([a, x, topi.matmul(topi.matmul(a, x), a)])
    done = scheduled(function, threads=2, l2_bytes=1 << 16)
    source = done.buffer_map[done.params[0]]
    readers = [each for each in done.body.block.body.seq if source in find(each, tir.Buffer)]
    assert len(readers) == 1 and readers[0].kind is tir.ForKind.PARALLEL
    matrix, vector = (np.random.default_rng(0).random(s, "float32") for s in [(1003, 700), 700])
    tirjit.build(done)(matrix, vector, result := np.empty(700, "float32"))
    np.testing.assert_allclose(result, (matrix @ vector) @ matrix, rtol=1e-5)


@pytest.mark.parametrize("depth", [9001, "k"])
def test_a_deep_product_with_a_small_output_is_split_among_threads(depth):
    sizes = {"k": 2500} if depth == "k" else {}
    function = product(6, te.var("k") if sizes else depth, 20)
    split = scheduled(function, threads=4)
    parallel, *_ = (loop for loop in find(split, tir.For) if loop.kind is tir.ForKind.PARALLEL)
    assert tiles(parallel) and (sizes or int(parallel.extent) >= 4)
    x, y = (np.random.default_rng(0).random((sizes.get("k", depth), n), "f") for n in (6, 20))
    tirjit.build(split)(x.T.copy(), y, got := np.empty((6, 20), "f"))
    np.testing.assert_allclose(got, x.T @ y, 1e-5)
    assert len(scheduled(function).body.block.alloc_buffers) < len(split.body.block.alloc_buffers)


@pytest.mark.parametrize("width", [37, "w"])
def test_a_grouped_convolution_applies_all_groups_to_a_chunk_of_pixels(width):
    sizes = {"w": 37} if width == "w" else {}
    image = te.placeholder((2, 5, te.var("w") if sizes else width, 24))
    weights = te.placeholder((24, 3, 3, 4))
    layouts = {"data_layout": "NHWC", "kernel_layout": "OHWI"}
    result = operator("nn.conv2d", groups=6, padding=1, **layouts)(image, weights)
    function = te.create_prim_func([image, weights, operator("tanh")(result)])
    done = scheduled(function.with_attr(CONSTANT_PARAMS, [1]), l1_bytes=4096)
    (groups,) = (
        loop
        for loop in find(done, tir.For)
        if tiles(loop) and str(loop.extent) == "6"
        if loop.kind is tir.ForKind.SERIAL
    )
    assert any(
        groups in find(loop, tir.For)
        for loop in find(done, tir.For)
        if loop.kind is tir.ForKind.PARALLEL
    )
    assert_same_results(function, done, sizes, target="llvm", tolerance=1e-4)


@pytest.mark.parametrize("cpu", CPUS)
def test_small_groups_are_not_vectorized_across_pixels_that_lie_far_apart(cpu):
    image, weights = te.placeholder((1, 8, te.var("w"), 128)), te.placeholder((128, 3, 3, 4))
    convolution = operator("nn.conv2d", groups=32, data_layout="NHWC", kernel_layout="OHWI")
    function = te.create_prim_func([image, weights, convolution(image, weights)])
    ((_, lanes),) = tiles(scheduled(function.with_attr(CONSTANT_PARAMS, [1]), cpu))
    assert lanes == 4


@pytest.mark.parametrize("cpu", CPUS[1:])
def test_no_drawn_product_is_left_as_written(cpu):
    draw = random.Random(cpu)

    def size(name):
        fixed = draw.choice([1, 2, 3, 8, 49, 1000, 50_000, draw.randint(1, 300)])
        return te.var(name, "int64") if draw.random() < 0.3 else fixed

    for _ in range(6):
        sizes = [size(name) for name in "mkn"]
        options = {"is_constant": not any(isinstance(e, tir.Var) for e in sizes[1:])}
        function = product(*sizes, **options, is_transposed=draw.random() < 0.3)
        machine, choices = replace(named_machine(cpu), threads=2), Choices()
        apply_rules(tir.Schedule(function), BUILTIN_RULES, machine, choices)
        # Each block goes to the first rule that is meant for it, which no step then refuses.
        for verdict in choices.verdicts:
            assert verdict.rule != "tirjit.as_written", (sizes, choices.verdicts)
            assert (verdict.refusal or "it ").startswith("it "), (sizes, verdict)

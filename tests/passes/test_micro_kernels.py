"""Recognizing what lowering leaves, and calling intrinsics in its place."""

import numba
import pytest

import tirjit
from support.running import assert_same_results
from tirjit import te, tir
from tirjit.script import from_source, tir as T
from tirjit.tir import pattern as P

A, B, C = P.buffers("A B C")
i, j, k = P.wildcards("i j k")
factor, row, total = A[k], B[P.ramp(j)], C[P.ramp(i)]
UPDATE = P.store(total, total + P.broadcast(factor) * row)
AXPY = "tirjit.axpy.float32"


def after_lowering(change):
    step = tir.transform.prim_func_pass(lambda function, *_: change(function), opt_level=0)
    return tirjit.transform.PassContext(config={"tir.add_lower_pass": [(1, step)]})


def replacing(name, pattern=UPDATE, operands=(factor, row, total), strict=False):
    def replace(found):
        return P.call_intrinsic(
            name,
            *(found[each] for each in operands),
            over=found.node if isinstance(found.node, tir.For) else (),
            otherwise=None if strict else found.node,
        )

    return after_lowering(lambda function: pattern.rewrite(function, replace))


def assert_replaced(program, sizes=None, expected=True):
    script = tirjit.lower(getattr(program, "mod", program)).script()
    assert ("tir.intrinsic" in script) == expected
    assert "checked_index" not in script
    assert_same_results(program, program, sizes, "llvm")


def matmul(rows, depth, columns, swapped=False):
    x, y = te.placeholder((rows, depth), name="x"), te.placeholder((depth, columns), name="y")
    r = te.reduce_axis((0, depth), "r")
    order = -1 if swapped else 1
    z = te.compute(
        (rows, columns), lambda p, q: te.sum(tir.Mul(*(x[p, r], y[r, q])[::order]), axis=r), "z"
    )
    return te.create_prim_func([x, y, z])


def by_rows(function):
    sch = tir.Schedule(function)
    _, across, down = sch.get_loops("z")
    sch.reorder(down, across)
    sch.vectorize(across)
    return sch


def by_tiles(function):
    sch = tir.Schedule(function)
    rows, across, down = sch.get_loops("z")
    (bands, line), (strips, lanes) = sch.split(rows, [None, 2]), sch.split(across, [None, 8])
    sch.reorder(bands, strips, down, line, lanes)
    sch.unroll(line)
    sch.vectorize(lanes)
    sch.decompose_reduction("z", down)
    sch.parallel(bands)
    return sch


@pytest.mark.parametrize("schedule", [by_rows, by_tiles, tirjit.auto_schedule])
@pytest.mark.parametrize(("columns", "swapped"), [(16, False), (37, True), (te.var("n"), False)])
def test_scheduled_products_are_recognized(schedule, columns, swapped):
    with replacing(AXPY):
        sizes = None if isinstance(columns, int) else {"n": 70}
        assert_replaced(schedule(matmul(5, 9, columns, swapped)), sizes)


@numba.njit
def compiled_axpy(a, x, y):
    for place in range(len(y)):
        y[place] += a[()] * x[place]


@numba.njit
def compiled_gemv(x, m, y):
    for r in range(m.shape[0]):
        for c in range(m.shape[1]):
            y[c] += x[r] * m[r, c]


@T.prim_func
def gemv(x: T.handle, m: T.handle, Y: T.Buffer(16)):
    rows = T.int32()
    X, M = T.match_buffer(x, (rows,)), T.match_buffer(m, (rows, 16))
    for r, c in T.grid(rows, 16):
        with T.block("Y"):
            vr, vc = T.axis.remap("RS", [r, c])
            Y[vc] = Y[vc] + X[vr] * M[vr, vc]


def test_an_njit_function_never_sees_the_ragged_edge():
    description = tir.TensorIntrin.get(AXPY).desc
    tir.TensorIntrin.register("test.axpy", description, compiled_axpy, override=True)
    with replacing("test.axpy"):
        assert_replaced(by_tiles(matmul(4, 3, 21)))


@pytest.mark.parametrize("implementation", [gemv, compiled_gemv], ids=["tir", "njit"])
def test_a_whole_loop_becomes_one_call(implementation):
    tir.TensorIntrin.register("test.gemv", gemv, implementation, override=True)
    with replacing("test.gemv", P.loop(P.wildcard(), P.wildcard(), UPDATE)):
        assert_replaced(by_rows(matmul(2, 5, 16)))
        assert_replaced(by_rows(matmul(2, 5, 8)), expected=False)


class ByHand(tir.PyStmtExprMutator):
    def visit_buffer_store_(self, op):
        match op:
            case tir.BufferStore(
                buffer,
                tir.Add(tir.BufferLoad() as old, tir.Mul(tir.Broadcast(scale), vector)),
                [tir.Ramp()],
                None,
            ) if old.buffer is buffer and tirjit.ir.structural_equal(old.indices, op.indices):
                return P.call_intrinsic(AXPY, scale, vector, old, otherwise=op)
        return op


@pytest.mark.parametrize(("columns", "expected"), [(16, True), (21, False)])
def test_a_plain_mutator_can_do_the_same(columns, expected):
    with after_lowering(lambda function: function.with_body(ByHand().visit_stmt(function.body))):
        assert_replaced(by_tiles(matmul(4, 3, columns)), expected=expected)


def kernel(statement, dtype="float32"):
    buffers = ", ".join(f"{name}: T.Buffer(64, '{dtype}')" for name in "XYZ")
    return from_source(f"@T.prim_func\ndef main({buffers}):\n for r in range(4):\n  {statement}")


def update(target, scale, vector):
    return f"{target} = {target} + T.Broadcast({scale}, 8) * {vector}"


@pytest.mark.parametrize(
    "statement",
    [
        update("Z[T.Ramp(0, 1, 8)]", "Z[2]", "Y[T.Ramp(r, 1, 8)]"),
        update("Z[T.Ramp(1, 1, 8)]", "X[r]", "Z[T.Ramp(r, 1, 8)]"),
    ],
)
def test_an_output_that_overlaps_an_input_is_kept(statement):
    with replacing(AXPY):
        assert_replaced(kernel(statement), expected=False)
    with replacing(AXPY, strict=True), pytest.raises(tirjit.TVMError, match="may overlap"):
        tirjit.lower(kernel(statement))


def test_separate_parts_of_one_buffer_fit():
    with replacing(AXPY):
        assert_replaced(kernel(update("Z[T.Ramp(r, 1, 8)]", "X[r]", "Z[T.Ramp(r + 8, 1, 8)]")))


def test_a_scalar_is_evaluated_before_the_intrinsic_writes():
    scale, strided = P.wildcard(), B[P.ramp(j, P.wildcard())]
    pattern = P.store(total, total + P.broadcast(scale) * strided)
    with replacing(AXPY, pattern, (scale, strided, total)):
        assert_replaced(kernel(update("Z[T.Ramp(0, 1, 8)]", "Z[2] + 1.0", "Y[T.Ramp(r, 3, 8)]")))


@pytest.mark.parametrize("name", [AXPY, "test.axpy"])
def test_a_window_past_the_end_does_not_build(name):
    description = tir.TensorIntrin.get(AXPY).desc
    tir.TensorIntrin.register("test.axpy", description, compiled_axpy, override=True)

    def moved(found):
        return P.call_intrinsic(name, found[factor], found[B][tir.Ramp(60, 1, 8)], found[total])

    with after_lowering(lambda function: UPDATE.rewrite(function, moved)):
        with pytest.raises(IndexError, match="`Y`"):
            tirjit.lower(kernel(update("Z[T.Ramp(0, 1, 8)]", "X[r]", "Y[T.Ramp(r, 1, 8)]")))


def test_misfits_say_why():
    X, Y = (tir.decl_buffer((64,), "float32", name) for name in "XY")
    wide = tir.decl_buffer((64,), "float64", "W")
    lanes = tir.Ramp(0, 1, 8)
    for arguments, reason in [
        ((1.0, wide[lanes], Y[lanes]), "float32, not float64"),
        ((1.0, X[tir.Ramp(0, 1, 4)], Y[lanes]), "a size is"),
        ((1.0, tir.BufferLoad(X, [lanes], lanes < 5), Y[lanes]), "under a mask"),
        ((1.0, X[lanes * lanes], Y[lanes]), "evenly spaced"),
        ((1.0, X[lanes], Y[tir.Ramp(0, 0, 8)]), "one element twice"),
        ((X[lanes], X[lanes], Y[lanes]), "0 dimension"),
    ]:
        with pytest.raises(ValueError, match=reason):
            P.call_intrinsic(AXPY, *arguments)
    with pytest.raises(TypeError, match="takes 3"):
        P.call_intrinsic(AXPY, 1.0, otherwise=tir.Evaluate(0))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_scalar_loop_becomes_a_dot_product(dtype):
    cell, left, right = C[i], A[k], B[j]
    pattern = P.loop(P.wildcard(), P.wildcard(), P.store(cell, cell + left * right))
    with replacing(f"tirjit.dot.{dtype}", pattern, (left, right, cell)):
        statement = "for s in range(21):\n   Z[r] = Z[r] + X[r + s] * Y[63 - 2 * s]"
        assert_replaced(kernel(statement, dtype))


@pytest.mark.parametrize("length", [4, 16, 21])
def test_tensorize_takes_the_built_in_intrinsics(length):
    sch = tir.Schedule(function := matmul(2, 3, length))
    _, across, down = sch.get_loops("z")
    sch.reorder(down, across)
    sch.tensorize(across, AXPY)
    assert_same_results(function, sch, target="llvm")

    x, y = te.placeholder((3, length), name="x"), te.placeholder((length,), name="y")
    r = te.reduce_axis((0, length), "r")
    z = te.compute((3,), lambda p: te.sum(x[p, r] * y[r], axis=r), "z")
    sch = tir.Schedule(function := te.create_prim_func([x, y, z]))
    down = sch.get_loops("z")[1]
    sch.decompose_reduction("z", down)
    sch.tensorize(down, "tirjit.dot.float32")
    assert "x16" in tirjit.lower(sch.mod).script()
    assert_same_results(function, sch, target="llvm")

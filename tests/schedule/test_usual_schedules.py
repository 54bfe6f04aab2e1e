"""Every step of the usual CPU schedules is accepted, on even, ragged and symbolic sizes."""

import pytest

import tirjit
from support.pipelines import pipeline
from support.running import assert_same_results
from tirjit.tir import Schedule

SIZES = {"even": (8, 16, 8), "ragged": (7, 11, 5), "symbolic": ("m", "n", "p")}
SCHEDULES = {}


def summed(name, axes, cell, term):
    return f"{name} | {axes} | {name}[{cell}] = 0.0 | {name}[{cell}] = {name}[{cell}] + {term}"


def matmul(m, n, p):
    product = summed("C", f"i:{m} j:{n} k:{p}", "i, j", "A[i, k] * B[k, j]")
    return pipeline(f"A:{m},{p} B:{p},{n} C:{m},{n}", "", product)


def matmul_relu(m, n, p):
    return pipeline(
        f"A:{m},{p} B:{p},{n} Bias:{n} Y:{m},{n}",
        f"C:{m},{n} D:{m},{n}",
        summed("C", f"i:{m} j:{n} k:{p}", "i, j", "A[i, k] * B[k, j]"),
        f"D | i:{m} j:{n} | D[i, j] = C[i, j] + Bias[j]",
        f"Y | i:{m} j:{n} | Y[i, j] = T.max(D[i, j], 0.0)",
    )


def convolution(m, n, p):
    inside = f"1 <= y and y < {m} + 1 and 1 <= x and x < {n} + 1"
    return pipeline(
        f"A:2,{m},{n} W:{p},2,3,3 Y:{p},{m},{n}",
        f"P:2,{m}+2,{n}+2 C:{p},{m},{n}",
        f"P | c:2 y:{m}+2 x:{n}+2 | P[c, y, x] = T.if_then_else({inside}, A[c, y - 1, x - 1], 0.0)",
        summed(
            "C",
            f"o:{p} y:{m} x:{n} kc:2 ky:3 kx:3",
            "o, y, x",
            "P[kc, y + ky, x + kx] * W[o, kc, ky, kx]",
        ),
        f"Y | o:{p} y:{m} x:{n} | Y[o, y, x] = T.max(C[o, y, x], 0.0)",
    )


def blur(m, n, _):
    return pipeline(
        f"C:{m},{n} A:{m}+2,{n}+2",
        f"B:{m}+2,{n}",
        f"B | y:{m}+2 x:{n} | B[y, x] = (A[y, x] + A[y, x + 1] + A[y, x + 2]) / 3.0",
        f"C | y:{m} x:{n} | C[y, x] = (B[y, x] + B[y + 1, x] + B[y + 2, x]) / 3.0",
    )


def softmax_blocks(source, m, n):
    return [
        f"M | i:{m} k:{n} | M[i] = T.min_value('float32') | M[i] = T.max(M[i], {source}[i, k])",
        f"E | i:{m} j:{n} | E[i, j] = T.exp({source}[i, j] - M[i])",
        summed("Z", f"i:{m} k:{n}", "i", "E[i, k]"),
        f"P | i:{m} j:{n} | P[i, j] = E[i, j] / Z[i]",
    ]


def softmax(m, n, _):
    return pipeline(f"A:{m},{n} P:{m},{n}", f"M:{m} E:{m},{n} Z:{m}", *softmax_blocks("A", m, n))


def attention(m, n, p):
    return pipeline(
        f"Q:{m},{p} K:{n},{p} V:{n},{p} Y:{m},{p}",
        f"S:{m},{n} M:{m} E:{m},{n} Z:{m} P:{m},{n}",
        summed("S", f"i:{m} j:{n} k:{p}", "i, j", "Q[i, k] * K[j, k]"),
        *softmax_blocks("S", m, n),
        summed("Y", f"i:{m} j:{p} k:{n}", "i, j", "P[i, k] * V[k, j]"),
    )


def schedules(kernel):
    def register(steps):
        SCHEDULES[steps.__name__] = kernel, steps

    return register


def tile(sch, first, second, rows=4, columns=4):
    (a, b), (c, d) = sch.split(first, [None, rows]), sch.split(second, [None, columns])
    sch.reorder(a, c, b, d)
    return a, c, b, d


def vectorize_last(sch, *blocks):
    for block in blocks:
        sch.vectorize(sch.split(sch.get_loops(block)[-1], [None, 4])[1])


@schedules(matmul)
def blocked_matmul(sch):
    i, j, k = sch.get_loops("C")
    i_0, j_0, i_1, j_1 = tile(sch, i, j)
    k_0, k_1 = sch.split(k, [None, 4])
    sch.reorder(k_0, i_1, k_1, j_1)
    sch.vectorize(j_1)
    sch.unroll(k_1)
    sch.parallel(sch.fuse(i_0, j_0))
    sch.decompose_reduction("C", k_0)


@schedules(matmul)
def packed_matmul(sch):
    panel = sch.cache_read("C", 1, "global")
    sch.transform_layout(panel, ("write", 0), lambda k, j: (j // 4, k, j % 4))
    i, j, k = sch.get_loops("C")
    result = sch.cache_write("C", 0, "global")
    i_0, j_0, i_1, j_1 = tile(sch, i, j)
    k_0, k_1 = sch.split(k, [None, 2])
    sch.reorder(k_0, i_1, k_1, j_1)
    sch.reverse_compute_at(result, j_0)
    sch.vectorize(j_1)
    sch.vectorize(sch.get_loops(result)[-1])
    sch.parallel(i_0)
    sch.parallel(sch.get_loops(panel)[0])
    sch.vectorize(sch.get_loops(sch.decompose_reduction("C", k_0))[-1])


@schedules(matmul)
def multi_level_matmul(sch):
    i, j, k = sch.get_loops("C")
    i_0, i_1, i_2, i_3 = sch.split(i, [None, 2, 1, 2])
    j_0, j_1, j_2, j_3 = sch.split(j, [None, 1, 2, 4])
    k_0, k_1 = sch.split(k, [None, 2])
    sch.reorder(i_0, j_0, i_1, j_1, k_0, i_2, j_2, k_1, i_3, j_3)
    result = sch.cache_write("C", 0, "global")
    sch.reverse_compute_at(result, j_1, preserve_unit_loops=True)
    outer = sch.fuse(i_0, j_0, i_1, j_1)
    sch.parallel(outer)
    sch.vectorize(j_3)
    sch.annotate(outer, "pragma_auto_unroll_max_step", 16)
    sch.decompose_reduction("C", k_0)


@schedules(matmul)
def fused_then_split_matmul(sch):
    i, j, k = sch.get_loops("C")
    i_0, j_0, i_1, j_1 = tile(sch, i, j)
    sch.reorder(k, i_1, j_1)
    group, one = sch.split(sch.fuse(i_0, j_0), [None, 2])
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), one)
    sch.compute_at(sch.cache_read("C", 1, "local"), one)
    sch.parallel(group)
    sch.vectorize(j_1)
    sch.decompose_reduction("C", k)


@schedules(matmul_relu)
def matmul_with_epilogue(sch):
    sch.reverse_compute_inline("Y")
    i, j, k = sch.get_loops("C")
    i_0, j_0, i_1, j_1 = tile(sch, i, j)
    sch.reorder(k, i_1, j_1)
    sch.reverse_compute_at("D", j_0)
    sch.parallel(i_0)
    sch.decompose_reduction("C", k)
    for block in ("C_init", "C_update", "D"):
        sch.vectorize(sch.get_loops(block)[-1])


@schedules(matmul_relu)
def matmul_at_its_consumer(sch):
    sch.compute_inline("D")
    i_0, j_0, _, j_1 = tile(sch, *sch.get_loops("Y"))
    outer = sch.fuse(i_0, j_0)
    sch.parallel(outer)
    sch.vectorize(j_1)
    sch.compute_at("C", outer)
    row, column, k = sch.get_loops("C")[-3:]
    sch.reorder(k, row, column)
    sch.vectorize(column)
    sch.decompose_reduction("C", k)


@schedules(convolution)
def tiled_convolution(sch):
    o, y, x, c, ky, kx = sch.get_loops("C")
    o_0, o_1 = sch.split(o, [None, 2])
    x_0, x_1 = sch.split(x, [None, 4])
    sch.reorder(o_0, y, x_0, c, ky, kx, o_1, x_1)
    sch.reverse_compute_at("Y", x_0)
    sch.compute_at("P", y)
    sch.parallel(sch.fuse(o_0, y))
    sch.unroll(kx)
    sch.unroll(o_1)
    sch.vectorize(x_1)
    vectorize_last(sch, "P", "Y")
    sch.decompose_reduction("C", c)


@schedules(convolution)
def convolution_with_inlined_padding(sch):
    sch.compute_inline("P")
    o, y, x = sch.get_loops("Y")
    x_0, x_1 = sch.split(x, [None, 4])
    sch.parallel(sch.fuse(o, y))
    sch.compute_at("C", x_0)
    column, *window = sch.get_loops("C")[-4:]
    sch.reorder(*window, column)
    sch.vectorize(column)
    sch.vectorize(x_1)
    sch.decompose_reduction("C", window[0])


@schedules(blur)
def tiled_blur(sch):
    y_0, x_0, _, _ = tile(sch, *sch.get_loops("C"), columns=8)
    sch.compute_at("B", x_0)
    vectorize_last(sch, "B", "C")
    sch.parallel(sch.fuse(y_0, x_0))


@schedules(blur)
def blur_in_strips(sch):
    y_0, y_1 = sch.split(sch.get_loops("C")[0], [None, 4])
    sch.parallel(y_0)
    sch.compute_at("B", y_1)
    vectorize_last(sch, "B", "C")


@schedules(softmax)
def softmax_by_rows(sch):
    row = sch.get_loops("P")[0]
    for block in "ZEM":
        sch.compute_at(block, row)
    sch.parallel(row)
    vectorize_last(sch, "E", "P")


@schedules(softmax)
def softmax_with_vector_sums(sch):
    sch.compute_inline("E")
    parts = []
    for block in "MZ":
        _, lane = sch.split(sch.get_loops(block)[1], [None, 4])
        parts.append(sch.rfactor(lane, 1))
    row = sch.get_loops("P")[0]
    for block in ("Z", parts[1], "M", parts[0]):
        sch.compute_at(block, row)
    for part in parts:
        lane, k = sch.get_loops(part)[-2:]
        sch.reorder(k, lane)
        sch.vectorize(lane)
        sch.decompose_reduction(part, k)
    sch.parallel(row)
    vectorize_last(sch, "P")


@schedules(attention)
def attention_by_row_tiles(sch):
    sch.compute_inline("P")
    i, j, k = sch.get_loops("Y")
    i_0, j_0, i_1, j_1 = tile(sch, i, j)
    sch.reorder(k, i_1, j_1)
    for block in "ZEMS":
        sch.compute_at(block, i_0)
    sch.reverse_compute_at(sch.cache_write("Y", 0, "local"), j_0)
    sch.parallel(i_0)
    sch.vectorize(j_1)
    vectorize_last(sch, "E")
    sch.decompose_reduction("Y", k)


@schedules(attention)
def attention_from_its_scores(sch):
    i_0, _ = sch.split(sch.get_loops("S")[0], [None, 4])
    for block in "MEZPY":
        sch.reverse_compute_at(block, i_0)
    sch.parallel(i_0)
    j, k = sch.get_loops("Y")[-2:]
    sch.reorder(k, j)
    vectorize_last(sch, "E", "P", "Y")
    sch.decompose_reduction("Y", k)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("name", SCHEDULES)
def test_every_step_is_accepted(name, sizes):
    kernel, steps = SCHEDULES[name]
    function = kernel(*SIZES[sizes])
    steps(sch := Schedule(function))
    used = {str(size) for buffer in function.buffer_map.values() for size in buffer.shape}
    values = {key: size for key, size in zip("mnp", SIZES["ragged"], strict=True) if key in used}
    assert_same_results(function, tirjit.lower(sch.mod), values)

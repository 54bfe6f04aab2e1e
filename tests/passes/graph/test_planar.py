"""FlattenWindows."""

import random
import re

import numpy as np
import pytest

import tirjit
from support.graphs import assert_same_graph, call, graph_of, run_graph
from tirjit import relax, te, tir
from tirjit.ir.traversal import find
from tirjit.passes.graph import channels_last
from tirjit.passes.graph.planar import plan

nn = relax.op.nn
N, H, W = (tir.Var(name, "int64") for name in "nhw")
TARGETS = ["llvm", "llvm -mcpu=znver3 -num-cores=3", "llvm -mcpu=x86-64 -num-cores=2"]


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def fused(module, target=TARGETS[1]):
    with tirjit.target.Target(target):
        result = relax.get_pipeline("default")(module)
    assert relax.analysis.well_formed(result)
    return result


def planar_kernels(module):
    kernels = module.functions_of(tir.PrimFunc).values()
    return [k for k in kernels if any(e.name == "planar_pixels" for e in find(k, tir.Buffer))]


def windows_of(image, fill, taps, strides, dilation, padding):
    rank = len(taps)
    sides = [(0, 0), (0, 0), *zip(padding[:rank], padding[rank:], strict=True)]
    spans = [(count - 1) * step + 1 for count, step in zip(taps, dilation, strict=True)]
    padded = np.pad(image.astype(float), sides, constant_values=fill)
    views = np.lib.stride_tricks.sliding_window_view(padded, spans, range(2, 2 + rank))
    chosen = views[(..., *(slice(None, None, step) for step in (*strides, *dilation)))]
    return chosen.reshape(*chosen.shape[: 2 + rank], -1)


def drawn(seed):
    """Give a module, NumPy's function, and inputs for both."""
    draw = random.Random(seed)
    kind = ["dense", "depthwise", "dense", "max", "dense", "avg"][seed % 6]
    rank = draw.choice([1, 2, 2, 2, 3]) if kind == "dense" else 2
    taps, strides, dilation, padding = (
        [draw.choice(options) for _ in range(count * rank)]
        for options, count in [((1, 2, 3, 5), 1), ((1, 1, 2, 3), 1), ((1, 1, 2), 1), (range(3), 2)]
    )
    if kind != "dense":
        taps[0] = max(taps[0], 2)
    elif draw.random() < 0.2:
        taps, strides, padding = [1] * rank, [1] * rank, [0] * 2 * rank
    groups, inputs, outputs = draw.choice([1, 1, 3]), draw.randint(2, 9), draw.randint(1, 19)
    if kind != "dense":
        groups, inputs, outputs = draw.randint(2, 3), 1, 1
    dtype = draw.choice(["float32", "float32", "float64"])
    weights = normal(groups * outputs, inputs, *taps, dtype=dtype)
    bias = normal(groups * outputs, *[1] * rank, dtype=dtype)
    is_costly = draw.random() < 0.5
    options = {"strides": strides, "dilation": dilation, "padding": padding}

    def layer(x):
        if kind in ("max", "avg"):
            return call(f"nn.{kind}_pool2d", x, pool_size=taps, count_include_pad=True, **options)
        total = call(f"nn.conv{rank}d", x, relax.const(weights), groups=groups, **options)
        return (relax.op.tanh if is_costly else nn.relu)(total + relax.const(bias))

    def expected(x):
        windows = windows_of(x, -np.inf if kind == "max" else 0, taps, **options)
        if kind in ("max", "avg"):
            return windows.max(-1) if kind == "max" else windows.mean(-1)
        windows = windows.reshape(len(x), groups, inputs, *windows.shape[2:])
        kernel = weights.reshape(groups, outputs, inputs, -1)
        total = np.einsum("ngc...t,gkct->ngk...", windows, kernel)
        total = total.reshape(len(x), len(weights), *total.shape[3:]) + bias
        return np.tanh(total) if is_costly else np.maximum(total, 0)

    def image(most):
        least = np.maximum(np.subtract(taps, 1) * dilation + 1 - padding[:rank] - padding[rank:], 1)
        sides = [int(size) + draw.randrange(most if rank < 3 else min(most, 12)) for size in least]
        x = normal(draw.randint(1, 2), groups * inputs, *sides, dtype=dtype)
        x.flat[draw.randrange(x.size)] = np.nan  # It must reach its own outputs and no others.
        return x

    if draw.random() < 0.5 or kind in ("max", "avg"):
        shape = [N, groups * inputs, *(tir.Var(f"side{axis}", "int64") for axis in range(rank))]
        images = [image(most) for most in (1, 8, 20, 50, 300 // rank)]
    else:
        images = [image(draw.choice([30, 150]))]
        shape = images[0].shape
    return graph_of(layer, shape, dtype=dtype), expected, images


def check_drawn(seed):
    module, expected, images = drawn(seed)
    assert planar_kernels(module := fused(module, TARGETS[seed % 5 % 3]))
    # An index that is not proven in bounds would leave its loop without vectors.
    assert not re.search(r'"planar_\w+", \d', tir.transform.InsertBoundsChecks()(module).script())
    main = relax.VirtualMachine(tirjit.compile(module), tirjit.cpu())["main"]
    for image in images:
        np.testing.assert_allclose(np.from_dlpack(main(image)), expected(image), atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_drawn_windows(seed, monkeypatch):
    for module in (plan, channels_last):
        monkeypatch.setattr(module, "relative_time", lambda *_: 0)
    check_drawn(seed)


@pytest.mark.parametrize(
    ("kind", "taps", "strides", "dilation", "dtype", "target"),
    [
        ("max", (2, 2), (2, 2), (1, 1), "float32", TARGETS[1]),
        ("avg", (2, 3), (3, 4), (2, 1), "float64", TARGETS[0]),
        ("max", (3, 2), (3, 3), (1, 2), "float32", TARGETS[2]),
    ],
)
def test_disjoint_windows_need_no_copy(kind, taps, strides, dilation, dtype, target):
    options = {"strides": strides, "dilation": dilation, "padding": (0,) * 4}

    def layer(x):
        return relax.op.tanh(call(f"nn.{kind}_pool2d", x, pool_size=taps, **options))

    module = fused(graph_of(layer, (N, 3, H, W), dtype=dtype), target)
    assert not planar_kernels(module) and "for task in T.parallel" in module.script()
    main = relax.VirtualMachine(tirjit.compile(module), tirjit.cpu())["main"]
    for sides in (3, 3), (7, 7), (20, 37), (53, 600):
        x = normal(2, 3, *sides, dtype=dtype)
        x[1, 1, 0, 0] = np.nan
        windows = windows_of(x, 0, taps, **options)
        expected = np.tanh(windows.max(-1) if kind == "max" else windows.mean(-1))
        np.testing.assert_allclose(np.from_dlpack(main(x)), expected, atol=1e-5)


def test_weights_that_are_arguments_and_a_residual():
    def block(x, weights, bias):
        total = nn.conv2d(x, weights, padding=1) + relax.op.reshape(bias, (2, 1, 1))
        return total + x

    module = graph_of(block, (1, 2, 3, 5), (2, 2, 3, 3), (2,))
    assert planar_kernels(after := fused(module))
    assert_same_graph(module, after)


def test_an_empty_image():
    weights = relax.const(normal(4, 4, 1, 1))
    module = fused(graph_of(lambda x: nn.conv2d(x, weights), (N, 4, H, W)))
    assert planar_kernels(module)
    for shape in (0, 4, 3, 3), (1, 4, 0, 3), (1, 4, 3, 0):
        assert run_graph(module, [normal(*shape)], "llvm")[0].shape == shape


@pytest.mark.parametrize(
    ("shape", "filters", "options", "is_planar"),
    [
        ((1, 64, 56, 56), (50, 64, 1, 1), {}, True),
        ((N, 128, H, W), (128, 4, 3, 3), {"groups": 32}, True),
        ((N, 32, H, W), (32, 1, 5, 5), {"groups": 32}, True),
        ((1, 64, 56, 56), (64, 64, 3, 3), {}, False),  # Winograd's takes fewer products.
        ((1, 64, 1, 1), (64, 64, 1, 1), {}, False),
        ((1, 3, 64, 64), (64, 3, 16, 16), {"strides": 16}, False),
    ],
)
def test_the_choice(shape, filters, options, is_planar):
    weights = relax.const(normal(*filters))
    module = graph_of(lambda x: nn.conv2d(x, weights, **options), shape)
    assert bool(planar_kernels(fused(module))) == is_planar


def test_a_chain_keeps_its_channels_last():
    weights = relax.const(normal(50, 50, 1, 1))
    module = graph_of(lambda x: nn.conv2d(nn.relu(nn.conv2d(x, weights)), weights), (1, 50, 56, 56))
    assert not planar_kernels(fused(module))


def test_what_is_left_to_the_rules():
    def transposed(x, weights):
        return nn.conv2d(relax.op.permute_dims(x, [0, 3, 1, 2]), weights)

    assert not planar_kernels(fused(graph_of(transposed, (1, 30, 30, 4), (4, 4, 3, 3))))
    assert not planar_kernels(fused(graph_of(relax.op.matmul, (2, 8, 8), (2, 8, 64))))
    assert not planar_kernels(fused(graph_of(lambda x: nn.avg_pool2d(x, 7), (N, 8, 7, 7))))


def test_a_kernel_with_32_bit_indices():
    def convolution(x, weights):
        c, tap = te.reduce_axis((0, 3), "c"), te.reduce_axis((0, 2), "tap")
        total = te.compute(
            (1, 4, 39),
            lambda n, k, i: te.sum(x[n, c, i + tap] * weights[k, c, 1 - tap], [c, tap]),
        )
        return te.compute(total.shape, lambda n, k, i: total[n, k, i] + (i + k).astype("float32"))

    inputs = [te.placeholder(shape, "float32") for shape in ((1, 3, 40), (4, 3, 2))]
    kernel = te.create_prim_func([*inputs, convolution(*inputs)]).without_attr("global_symbol")

    def compute(*operands):
        name = relax.BlockBuilder.current().add_func(kernel, "convolution")
        return relax.call_tir(name, operands, relax.TensorStructInfo((1, 4, 39), "float32"))

    module = graph_of(compute, (1, 3, 40), (4, 3, 2))
    assert planar_kernels(after := fused(module))
    assert_same_graph(module, after, target="llvm")


def test_rows_that_a_table_chooses():
    x, weights = te.placeholder((1, 3, 9, 9)), te.placeholder((4, 3, 3, 3))
    table = te.placeholder((9,), "int64")
    c, i, j = (te.reduce_axis((0, 3)) for _ in range(3))
    chosen = te.compute(x.shape, lambda n, c, y, z: x[n, c, table[y], z])
    total = te.compute(
        (1, 4, 7, 7),
        lambda n, k, y, z: te.sum(chosen[n, c, y + i, z + j] * weights[k, c, i, j], [c, i, j]),
    )
    kernel = te.create_prim_func([x, weights, table, total]).without_attr("global_symbol")

    def compute(*operands):
        name = relax.BlockBuilder.current().add_func(kernel, "convolution")
        operands = *operands, relax.const(np.arange(9)[::-1].copy())
        return relax.call_tir(name, operands, relax.TensorStructInfo((1, 4, 7, 7), "float32"))

    # A prefetch of the next channel or band would read past the end of such a table.
    assert not planar_kernels(fused(graph_of(compute, (1, 3, 9, 9), (4, 3, 3, 3))))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "bool"])
def test_a_pool_of_integers(dtype):
    module = graph_of(lambda x: nn.max_pool2d(x, 3, padding=1), (1, 2, 4, 4), dtype=dtype)
    assert not planar_kernels(fused(module))

"""UnfoldWindows."""

import numpy as np
import pytest

import tirjit
from support.graphs import call, graph_of, run_graph
from tirjit import relax, te, tir
from tirjit.ir.traversal import find

N, H, W = (tir.Var(name, "int64") for name in "nhw")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def layer(shape, weights, is_last=True, **options):
    """Give a convolution and a bias, of an image whose channels are last unless a view says so."""
    axes, bias = "DHW"[5 - weights.ndim :], relax.const(normal(len(weights)))
    options |= {"data_layout": f"N{axes}C", "kernel_layout": f"O{axes}I"}

    def compute(x):
        x = x if is_last else relax.op.permute_dims(x, [0, *range(2, len(shape)), 1])
        return call(f"nn.conv{len(axes)}d", x, relax.const(weights), **options) + bias

    with tirjit.target.Target("llvm -mcpu=znver3 -num-cores=2"):
        module = relax.get_pipeline("default")(graph_of(compute, shape))
    assert relax.analysis.well_formed(module)
    return module


def is_unfolded(module):
    blocks = (block for each in module.functions.values() for block in find(each, tir.Block))
    return any(each.name_hint.startswith("unfolded") for each in blocks)


def convolved(image, weights, strides, padding, dilation=1):
    rank = image.ndim - 2
    padded = np.pad(image.astype(float), [(0, 0), *[(padding, padding)] * rank, (0, 0)])
    spans = [(taps - 1) * dilation + 1 for taps in weights.shape[1:-1]]
    views = np.lib.stride_tricks.sliding_window_view(padded, spans, range(1, 1 + rank))
    outer, inner = [slice(None, None, strides)] * rank, [slice(None, None, dilation)] * rank
    windows = views[(slice(None), *outer, slice(None), *inner)]
    matrix = np.moveaxis(weights, -1, 1).reshape(len(weights), -1).T
    return windows.reshape(*windows.shape[: 1 + rank], -1) @ matrix + normal(len(weights))


@pytest.mark.parametrize(
    ("shape", "filters", "options"),
    [
        ((2, 13, 9, 24), (70, 3, 3, 24), {"strides": 2, "padding": 1}),
        ((1, 7, 5, 16), (64, 1, 1, 16), {"strides": 2, "padding": 0}),
        ((1, 4, 5, 3, 16), (40, 2, 3, 2, 16), {"strides": 1, "padding": 1, "dilation": 2}),
    ],
)
def test_fixed_sizes(shape, filters, options):
    image, weights = normal(*shape), normal(*filters)
    assert is_unfolded(module := layer(shape, weights, **options))
    (result,) = run_graph(module, [image], "llvm")
    np.testing.assert_allclose(result, convolved(image, weights, **options), atol=1e-4)


def test_open_sizes_behind_a_ragged_transpose():
    weights, options = normal(100, 3, 3, 31), {"strides": 2, "padding": 1}
    assert is_unfolded(module := layer((N, 31, H, W), weights, is_last=False, **options))
    main = relax.VirtualMachine(tirjit.compile(module), tirjit.cpu())["main"]
    for batch, height, width in (1, 1, 1), (3, 9, 14), (1, 40, 23):
        image = normal(batch, 31, height, width)
        expected = convolved(np.moveaxis(image, 1, -1), weights, **options)
        np.testing.assert_allclose(np.from_dlpack(main(image)), expected, atol=1e-4)
    assert main(normal(0, 31, 4, 4)).shape == (0, 2, 2, 100)


@pytest.mark.parametrize(
    ("shape", "filters", "options"),
    [
        ((1, 224, 224, 32), (64, 3, 3, 32), {"strides": 2}),  # Its rows are long.
        ((1, 14, 14, 64), (8, 3, 3, 64), {"strides": 2}),  # The copy would take too long.
        ((N, H, W, 64), (256, 1, 1, 64), {}),
        ((1, 14, 14, 64), (256, 3, 3, 32), {"strides": 2, "groups": 2}),
    ],
)
def test_what_stays_plain(shape, filters, options):
    assert not is_unfolded(layer(shape, normal(*filters), **options))


def test_a_result_of_one_axis():
    weights = relax.const(normal(32, 3, 4, 16))
    module = graph_of(lambda x: relax.op.einsum([x, weights], "abc,kabc->k"), (3, 4, 16))
    assert not is_unfolded(relax.get_pipeline("default")(module))


def test_constant_weights_for_a_kernel_that_takes_any():
    image = te.placeholder((1, 5, 5, channels := te.var("channels", "int64")))
    filters = te.placeholder((te.var("outputs", "int64"), 3, 3, channels))
    i, j, c = (te.reduce_axis((0, size)) for size in filters.shape[1:])
    total = te.compute(
        (1, 3, 3, filters.shape[0]),
        lambda n, y, x, k: te.sum(image[n, y + i, x + j, c] * filters[k, i, j, c], [i, j, c]),
    )
    kernel = te.create_prim_func([image, filters, total]).without_attr("global_symbol")

    def compute(x):
        name = relax.BlockBuilder.current().add_func(kernel, "convolution")
        operands = x, relax.const(normal(64, 3, 3, 16))
        return relax.call_tir(name, operands, relax.TensorStructInfo((1, 3, 3, 64), "float32"))

    (result,) = run_graph(graph_of(compute, (1, 5, 5, 16)), [normal(1, 5, 5, 16)], "llvm")
    expected = convolved(normal(1, 5, 5, 16), normal(64, 3, 3, 16), strides=1, padding=0)
    np.testing.assert_allclose(result + normal(64), expected, atol=1e-4)


def test_a_stage_of_three_loads_that_ends_with_a_scalar():
    def scaled(x, scale, shift):
        return te.compute(x.shape, lambda *at: shift[at] + x[at] * scale[()])

    def compute(*operands):
        shift = relax.const(normal(4, 4, 4, 8))
        return relax.BlockBuilder.current().call_te(scaled, *operands, shift)

    assert not is_unfolded(relax.get_pipeline("default")(graph_of(compute, (4, 4, 4, 8), ())))

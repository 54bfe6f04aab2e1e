"""FoldBatchNorm, RecognizeIdioms, PlaceChannelsLast and PackWeights."""

import itertools
import math

import numpy as np
import pytest

import tirjit
from support.graphs import assert_same_graph, graph_of, random_inputs, run_graph
from tirjit import relax, tir
from tirjit.ir.traversal import find
from tirjit.passes.graph import channels_last
from tirjit.plugins import Phase
from tirjit.relax import transform

op, nn, N = relax.op, relax.op.nn, tir.Var("n", "int64")


def weight(*shape, low=-1, dtype="float32"):
    return relax.const(np.random.default_rng(shape).uniform(low, 1, shape).astype(dtype))


def emit(value):
    return relax.BlockBuilder.current().emit(value)


def calls(module, name):
    found = find(module["main"], relax.Call)
    return [each for each in found if each.op.name.rpartition(".")[2] == name]


def operators(module):
    return [each.op.name.rpartition(".")[2] for each in find(module["main"], relax.Call)]


def checked(make, compute, *shapes, **options):
    module = graph_of(compute, *shapes, **options)
    result = make()(module)
    assert relax.analysis.well_formed(result)
    assert_same_graph(module, result)
    return result


def normalized(x, channels, axis=1, variance=None, **options):
    variance = relax.const(weight(channels, low=0).data + 1) if variance is None else variance
    statistics = [weight(channels)] * 3 + [variance]
    return nn.batch_norm(x, *statistics, axis, **{"training": False, **options})[0]


@pytest.mark.parametrize(
    ("compute", "left"),
    [
        (lambda x: normalized(nn.conv2d(x, weight(3, 4, 2, 2)), 3), "conv2d add"),
        (
            lambda x: (
                normalized(nn.conv2d(x, weight(4, 2, 1, 1), groups=2) + weight(4, 1, 1), 4)
                * weight(1, 4, 1, 1)
                - weight(4, 1, 1)
            ),
            "conv2d add",
        ),
        (lambda x: weight(4, 1, 1) * normalized(x, 4, scale=False, center=False), "multiply add"),
        # A factor that grows stays out of the weights.
        (lambda x: nn.conv2d(x, weight(4, 4, 1, 1)) * relax.const(2.0), "conv2d multiply add"),
        # These are not along the channels.
        (lambda x: normalized(nn.conv2d(x, weight(4, 4, 1, 1)), 4, 3), "conv2d multiply add"),
        (lambda x: nn.conv2d(x, weight(4, 4, 1, 1)) * weight(4), "conv2d multiply"),
        (lambda x: weight(4, 1, 1) - nn.conv2d(x, weight(4, 4, 1, 1)), "conv2d subtract"),
        (lambda x: normalized(x, 4, training=True), "batch_norm"),
        (lambda x: normalized(x, 4, 1, relax.const([0.0, 1, 2, 3]), epsilon=0), "batch_norm"),
        (
            lambda x: (y := emit(nn.conv2d(x, weight(4, 4, 1, 1)))) + normalized(y, 4),
            "conv2d multiply add add",
        ),
    ],
)
def test_batch_norms_fold(compute, left):
    assert operators(checked(transform.FoldBatchNorm, compute, (N, 4, 4, 4))) == left.split()


def test_half_precision_is_not_folded():
    def compute(x):
        return nn.conv1d(x, weight(2, 2, 1, dtype="float16")) * weight(2, 1, dtype="float16")

    result = checked(transform.FoldBatchNorm, compute, (1, 2, 3), dtype="float16")
    assert operators(result) == ["conv1d", "multiply"]


def spelt_norm(
    x, square=lambda y: y**2.0, again=-1, gamma=(5,), divide=lambda a, b: a / op.sqrt(b)
):
    centred = emit(x - op.mean(x, -1, True))
    spread = op.mean(square(centred), again, True) + 1e-3
    return divide(centred, spread) * weight(*gamma) + weight(5)


@pytest.mark.parametrize(
    ("options", "is_found"),
    [
        ({}, True),
        ({"square": lambda y: y * y, "divide": lambda a, b: op.rsqrt(b) * a}, True),
        ({"square": lambda y: y**4.0}, False),
        ({"again": 0}, False),
        ({"gamma": (5, 1)}, False),
    ],
)
def test_layer_norms(options, is_found):
    result = checked(transform.RecognizeIdioms, lambda x: spelt_norm(x, **options), (5, 5))
    assert (operators(result) == ["layer_norm"]) == is_found


@pytest.mark.parametrize(
    ("compute", "is_found"),
    [
        (lambda x: x * (op.erf(x / math.sqrt(2)) + 1.0) * 0.5, True),
        (lambda x: (x * 0.5) * (1.0 + op.erf(x * math.sqrt(0.5))), True),
        (lambda x: x * ((op.erf(x / math.sqrt(2)) + 1.0) / 2.0), True),
        (lambda x: x * (op.erf(x / 1.41) + 1.0) * 0.5, False),
        (lambda x: x * (op.erf(-x / math.sqrt(2)) + 1.0) * 0.5, False),
        (lambda x: x * (op.erf(x / math.sqrt(2)) + 1.0) * relax.const([[0.5]]), False),
    ],
)
def test_gelus(compute, is_found):
    assert (operators(checked(transform.RecognizeIdioms, compute, (7,))) == ["gelu"]) == is_found


@pytest.mark.parametrize(
    ("scores", "axis", "is_found"),
    [
        (lambda q, k: q @ k / 3.0 + weight(2, 1, 1, 3), -1, True),
        (lambda q, k: (q * 0.5) @ (k * 0.25), 3, True),
        (lambda q, k: weight(3, 3) + q @ k, -1, True),
        (lambda q, k: q @ k, 2, False),
        (lambda q, k: (q @ k + weight(3)) * 2.0, -1, False),
        (lambda q, k: q @ weight(1, 1, 4, 3), -1, False),
    ],
)
def test_attention(scores, axis, is_found):
    def compute(q, k, v):
        q, v = (op.permute_dims(each, (0, 2, 1, 3)) for each in (q, v))
        weights = nn.softmax(scores(q, op.permute_dims(k, (0, 2, 3, 1))), axis)
        return op.permute_dims(weights @ v, (0, 2, 1, 3))

    result = checked(transform.RecognizeIdioms, compute, *[(2, 3, 2, 4)] * 3)
    assert (operators(result) == ["attention"]) == is_found


def shuffled(x):
    return op.reshape(
        op.permute_dims(op.reshape(x, (N, 2, 4, 3, 4)), (0, 2, 1, 3, 4)), (N, 8, 3, 4)
    )


FOLLOWED = {
    "arithmetic": lambda x: op.where(x > 0.0, op.clip(x, -1.0, 0.5), weight(8, 1, 4)),
    "residual": lambda x: nn.relu(x + nn.conv2d(x, weight(8, 1, 3, 3), padding=1, groups=8)),
    "pools": lambda x: nn.adaptive_avg_pool2d(nn.max_pool2d(x, (2, 1), padding=(1, 0)), (2, 1)),
    "concat": lambda x: op.concat([x, op.negative(x)], -1),
    "split": lambda x: op.concat([(parts := emit(op.split(x, [3], 1)))[1], parts[0]], 1),
    "gate": lambda x: x * op.sigmoid(op.mean(x, [2, 3], True)),
    "pad": lambda x: nn.pad(op.strided_slice(x, [3], [1], [3]), [0, 0, 0, 0, 1, 0, 0, 2], "edge"),
    "norms": lambda x: nn.group_norm(nn.lrn(x, 3), weight(8), weight(8), 2, 1, [2, 3]),
    "resize": lambda x: nn.softmax(op.image.resize2d(x, (4, 2)), 1),
    "shuffle": shuffled,
}
NOT_FOLLOWED = {
    "mixing": lambda x: op.reshape(x, (N, 8, 4, 3)) + op.permute_dims(x, (0, 1, 3, 2)),
    "across": lambda x: op.reshape(op.reshape(x, (N, 4, 6, 4)), (N, 8, 3, 4)),
    "dropped": lambda x: op.expand_dims(op.sum(x, 2), 3),
    "flip": lambda x: op.flip(x, 1),
    "wider": lambda x: op.sum(x + weight(2, 1, 1, 1, 1), 0),
}


@pytest.mark.parametrize("name", [*FOLLOWED, *NOT_FOLLOWED])
def test_channels_stay_last_between_convolutions(name):
    def compute(x):
        between = (FOLLOWED | NOT_FOLLOWED)[name](emit(nn.conv2d(x, weight(8, 2, 1, 2))))
        return nn.conv2d(between, weight(2, 8, 1, 1))

    with tirjit.transform.PassContext(disabled_pass=["relax.FlattenWindows"]):
        result = checked(transform.PlaceChannelsLast, compute, (N, 2, 3, 5))
    assert {each.attrs.data_layout for each in calls(result, "conv2d")} == {"NHWC"}
    transposes = len(calls(result, "permute_dims")) - (name == "shuffle")
    assert transposes == 2 if name in FOLLOWED else transposes > 2


@pytest.mark.parametrize(
    ("taps", "options", "is_rewritten"),
    [
        ((4, 4), {"strides": 2, "padding": 1}, True),
        ((3, 2), {"strides": (3, 1), "padding": (0, 1, 2, 0), "output_padding": (1, 0)}, True),
        ((6,), {"strides": 2}, True),
        ((3, 3), {"strides": 2}, True),
        ((3, 5), {"strides": (2, 3), "padding": 1, "output_padding": 1}, True),
        ((1, 3), {"strides": 2}, True),
        ((2, 2), {"strides": 2, "output_padding": 1}, True),
        ((3, 3), {"padding": 1}, True),
        ((6, 4), {"strides": (2, 1), "padding": (3, 4, 2, 0), "output_padding": (1, 0)}, True),
        ((2, 2), {"strides": 2, "dilation": 2}, False),
        ((2, 2), {"groups": 2}, False),
    ],
)
def test_a_transposed_convolution_multiplies_no_zeros(taps, options, is_rewritten):
    name = f"conv{len(taps)}d_transpose"

    def compute(x):
        return getattr(nn, name)(x, weight(2, 3, *taps), **options)

    result = checked(transform.PlaceChannelsLast, compute, (2, 2, N, 3)[: 2 + len(taps)])
    assert (name not in operators(result)) == is_rewritten


@pytest.fixture(params=[False, True])
def is_planar(request, monkeypatch):
    monkeypatch.setattr(channels_last, "relative_time", lambda *_: 0 if request.param else 2)
    return request.param


@pytest.mark.parametrize("seed", range(24))
def test_transposed_convolutions_of_any_geometry(seed, is_planar):
    random, rank = np.random.default_rng(seed), (1, 1, 2, 1, 2, 3)[seed % 6]
    strides, sizes = random.integers(1, 4, (2, rank))
    taps = strides * random.integers(1, 3, rank) + (seed % 4 == 0) * random.integers(0, 2, rank)
    whole = (sizes - 1) * strides + taps
    before = random.integers(0, whole)
    options = {
        "strides": strides.tolist(),
        "padding": [*before.tolist(), *random.integers(0, whole - before).tolist()],
        "output_padding": random.integers(0, strides).tolist(),
    }
    name, weights = f"conv{rank}d_transpose", weight(2, 2, *taps.tolist())

    def compute(x):
        return getattr(nn, name)(x, weights, **options)

    result = checked(transform.PlaceChannelsLast, compute, (1, 2, *sizes.tolist()))
    assert name not in operators(result)


@pytest.mark.parametrize(("taps", "dtype"), [(2, "float32"), (3, "float32"), (3, "float16")])
def test_a_compiled_transposed_convolution(taps, dtype, is_planar):
    weights, size = weight(5, 19, taps, taps, dtype=dtype), tir.Var("size", "int64")
    options = {"strides": 2, "padding": (1, 0, 0, 0), "output_padding": (0, 1)}
    module = graph_of(
        lambda x: nn.conv2d_transpose(x, weights, **options), (N, 5, size, 3), dtype=dtype
    )
    module = relax.get_pipeline("default")(module)
    kernels = {each.name_hint for each in module.functions} - {"main", "overlap_add"}
    is_first = is_planar and dtype == "float32"
    assert kernels == ({"conv2d"} if is_first else {"fused_transpose_conv2d", "transpose1"})
    machine = relax.VirtualMachine(tirjit.compile(module), tirjit.cpu())
    for batch, height in ((1, 1), (2, 6), (0, 2)):
        image = np.random.default_rng(0).uniform(-1, 1, (batch, 5, height, 3)).astype(dtype)
        image[:, 0, -1, 1] = np.inf  # It must reach only the outputs of its own patch.
        whole = np.zeros((batch, 19, 2 * height + taps - 2, taps + 5))
        for i, j in np.ndindex(taps, taps):
            patch = np.einsum("nchw,ck->nkhw", image.astype(float), weights.data[:, :, i, j])
            whole[:, :, i : i + 2 * height : 2, j : j + 6 : 2] += patch
        result = np.from_dlpack(machine["main"](image))
        np.testing.assert_allclose(result, whole[:, :, 1:], np.finfo(dtype).eps / 2, 1e-6)


@pytest.mark.parametrize(("index", "left"), [(-2, "strided_slice squeeze"), ([1], "take")])
def test_taking_one_place_is_a_slice(index, left):
    result = checked(
        transform.RecognizeIdioms, lambda x: op.take(x, relax.const(index), -1), (N, 3)
    )
    assert operators(result) == left.split()


def test_a_convolution_of_variables_keeps_its_layout():
    result = checked(transform.PlaceChannelsLast, nn.conv1d, (1, 8, 3), (8, 8, 2))
    assert operators(result) == ["conv1d"]


def lowered(module):
    return tirjit.lower(module, first=Phase.GRAPH)


def constant_shapes(module):
    return [each.data.shape for each in find(module["main"], relax.Constant)]


def test_weights_are_packed_once_for_every_number_of_rows():
    first, second = weight(40, 150), weight(150, 40)
    module = graph_of(lambda x: nn.relu(nn.relu(x @ first) @ second @ first), (N, 40))
    assert all(len(shape) > 2 for shape in constant_shapes(lowered(module)))
    main = relax.VirtualMachine(tirjit.compile(module))["main"]
    for rows in (0, 1, 13):
        x = weight(rows, 40).data.numpy()
        expected = np.maximum(np.maximum(x @ first.data, 0) @ second.data @ first.data, 0)
        np.testing.assert_allclose(main(x).numpy(), expected, rtol=1e-3, atol=1e-3)
    with tirjit.transform.PassContext(disabled_pass=["relax.PackWeights"]):
        assert all(len(shape) == 2 for shape in constant_shapes(lowered(module)))


def test_a_kernel_that_also_takes_a_variable_keeps_its_weights():
    module = graph_of(lambda x: x @ weight(20, 20) @ x, (20, 20))
    assert constant_shapes(lowered(module)) == [(20, 20)]


def test_a_compiled_network_agrees_with_the_interpreter():
    def compute(x):
        x = emit(nn.relu(normalized(nn.conv2d(x, weight(18, 3, 3, 3), 2, 1), 18)))
        x = x + nn.conv2d(x, weight(18, 9, 1, 3), padding=(0, 1), groups=2)
        return op.reshape(x, (1, -1)) @ weight(18 * 6, 140)

    module = graph_of(compute, (1, 3, 5, 4))
    arrays = random_inputs(module)
    pairs = itertools.zip_longest(*(run_graph(module, arrays, t) for t in ("llvm", "interpreter")))
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def test_a_programs_own_transpose_cancels_the_one_after_a_convolution():
    def compute(x):
        return nn.relu(op.permute_dims(nn.conv2d(x, weight(8, 8, 2, 2)), [0, 2, 3, 1]))

    result = checked(transform.PlaceChannelsLast, compute, (N, 8, 4, 3))
    assert operators(result) == ["permute_dims", "conv2d", "relu"]


def test_a_padded_image_has_no_gaps_if_its_taps_and_channels_are_one_loop():
    layouts = {"data_layout": "NWC", "kernel_layout": "OWI"}
    weights = weight(158, 2, 186)

    def compute(x):
        return nn.conv1d(op.permute_dims(x, (0, 2, 1)), weights, padding=1, **layouts)

    module = relax.get_pipeline("default")(graph_of(compute, (4, 186, 276)))
    (kernel,) = module.functions_of(tir.PrimFunc).values()
    lowered = tirjit.lower(tirjit.auto_schedule(kernel).mod)["main"]
    assert 186 not in [getattr(e.b, "value", 0) for e in find(lowered, tir.FloorDiv | tir.Div)]


@pytest.mark.parametrize(
    ("shape", "axis", "rank"),
    [((2, 3, N, 4), 1, 3), ((3, N, 2), -3, 2), ((2, 3, 0, 4), 1, 3), ((2, 3, N, 1), 1, 4)],
)
def test_the_axes_after_a_softmax_are_merged(shape, axis, rank):
    before = graph_of(lambda x: nn.log_softmax(x, axis), shape)
    after = transform.RecognizeIdioms()(before)
    assert calls(after, "log_softmax")[0].struct_info.ndim == rank
    assert_same_graph(before, after)

"""UseWinograd."""

import numpy as np
import pytest

import tirjit
from support.graphs import graph_of
from tirjit import relax, tir
from tirjit.ir.traversal import find
from tirjit.passes.graph import channels_last, winograd
from tirjit.passes.graph.winograd.plan import Plan
from tirjit.passes.graph.winograd.transforms import TRANSFORMS
from tirjit.plugins import Phase

nn = relax.op.nn
N, H, W = (tir.Var(name, "int64") for name in "nhw")
SMALL, LARGE = TRANSFORMS
AVX2 = "llvm -mcpu=znver3 -num-cores=2"


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def convolved(image, weights, padding=(1, 1, 1, 1)):
    top, left, bottom, right = padding
    padded = np.pad(image.astype(float), [(0, 0), (0, 0), (top, bottom), (left, right)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("ncyxij,kcij->nkyx", windows, weights.astype(float))


def layer(weights, shape, **options):
    options = {"padding": 1, **options}
    return graph_of(lambda x: nn.conv2d(x, relax.const(weights), **options), shape)


def points(module, target=AVX2):
    """Give the side of the transformed weights of each convolution that is rewritten."""
    with tirjit.target.Target(target):
        fused = relax.get_pipeline("default")(module)
    assert relax.analysis.well_formed(fused)
    weights = [each.data for each in find(fused["main"], relax.Constant) if each.data.ndim == 3]
    return [round(len(each) ** 0.5) for each in weights]


def compiled(module):
    # The build cache cannot know that a plan was forced, so the pass runs before it is asked.
    fused = relax.get_pipeline("default")(module)
    machine = relax.VirtualMachine(tirjit.compile(fused), tirjit.cpu())
    return lambda *arrays: np.from_dlpack(machine["main"](*arrays))


@pytest.fixture
def force(monkeypatch):
    def use(*plan):
        monkeypatch.setattr(channels_last, "relative_time", lambda *_: np.inf)
        monkeypatch.setattr(winograd, "plan_for", lambda *_: Plan(*plan) if plan else None)

    return use


@pytest.mark.parametrize(
    ("shape", "outputs", "padding", "plan"),
    [
        ((1, 16, 8, 8), 16, (1, 1, 1, 1), (LARGE, 4, False)),
        ((3, 19, 9, 14), 21, (0, 0, 0, 0), (LARGE, 7, False)),
        ((2, 9, 1, 5), 40, (2, 0, 1, 3), (SMALL, 5, True)),
    ],
)
def test_fixed_sizes(shape, outputs, padding, plan, force):
    force(*plan)
    image, weights = normal(*shape), normal(outputs, shape[1], 3, 3)
    module = layer(weights, shape, padding=padding)
    assert points(module) == [plan[0].points]
    expected = convolved(image, weights, padding)
    np.testing.assert_allclose(compiled(module)(image), expected, atol=1e-4)


@pytest.mark.parametrize("plan", [(LARGE, 24, False), (SMALL, 96, True)])
def test_open_sizes_with_a_fused_epilogue(plan, force):
    force(*plan)
    weights, bias = normal(20, 20, 3, 3), normal(20, 1, 1)

    def block(x):
        total = nn.conv2d(x, relax.const(weights), padding=1) + relax.const(bias) + x
        total = relax.BlockBuilder.current().emit(total)
        return total * relax.op.sigmoid(total)

    module = graph_of(block, (N, 20, H, W))
    fused = relax.get_pipeline("default")(module)
    blocks = {e.name_hint for each in fused.functions.values() for e in find(each, tir.Block)}
    assert all(each.startswith(("winograd", "root", "T_transpose")) for each in blocks), blocks
    run = compiled(module)
    for n, h, w in [(1, 1, 1), (0, 5, 5), (2, 0, 3), (2, 3, 0), (3, 7, 10), (2, 45, 33), (5, 4, 4)]:
        image = normal(n, 20, h, w)
        total = convolved(image, weights) + bias + image if image.size else image
        np.testing.assert_allclose(run(image), total / (1 + np.exp(-total)), atol=2e-4)


@pytest.mark.parametrize("transforms", TRANSFORMS)
def test_the_range_is_kept(transforms, force):
    force(transforms, 6, False)
    weights = normal(8, 8, 3, 3) / 1024
    weights[0, 1] = 0
    run = compiled(layer(weights, (1, 8, 13, 13)))
    spoiled = normal(1, 8, 13, 13)
    spoiled[0, 1, 0, 0], spoiled[0, 2, 4, 7], spoiled[0, 3, 12, 9] = np.inf, -np.inf, np.nan
    overflowing = np.sign(normal(1, 8, 13, 13)) * np.float32(3e38)
    for image, scale in ((spoiled, 1), (overflowing, 3e38)):
        with np.errstate(invalid="ignore"):
            expected = convolved(image, weights)
        np.testing.assert_allclose(run(image), expected, atol=1e-7 * scale)


@pytest.mark.parametrize(("plan", "most"), [((), 2e-6), ((SMALL,), 2e-6), ((LARGE,), 4e-6)])
def test_the_error(plan, most, force):
    force(*((*plan, 24, False) if plan else ()))
    image, weights = np.maximum(normal(1, 128, 24, 24), 0), normal(32, 128, 3, 3)
    expected = convolved(image, weights)
    error = compiled(layer(weights, image.shape))(image) - expected
    worst = abs(error).max() / abs(expected).max()
    print(f"{plan}: root mean square {error.std() / expected.std():.1e}, largest {worst:.1e}")
    assert worst < most


@pytest.mark.parametrize(
    ("shape", "outputs", "expected"),
    [
        ((1, 64, 56, 56), 64, [6]),
        ((N, 64, H, W), 64, [6]),
        ((1, 256, 7, 7), 256, [4]),
        ((16, 256, 7, 7), 256, [6]),
        ((1, 256, 2, 2), 256, []),
        ((1, 3, 224, 224), 64, []),
        ((0, 64, 56, 56), 64, []),
    ],
)
def test_the_way_is_chosen_by_its_work(shape, outputs, expected):
    assert points(layer(normal(outputs, shape[1], 3, 3), shape)) == expected


def test_what_is_left_alone():
    weights, shape = normal(32, 32, 3, 3), (1, 32, 56, 56)
    assert points(layer(weights, shape))
    assert not points(layer(weights, shape, strides=(1, 2)))
    assert not points(layer(weights, shape, dilation=(2, 1)))
    assert not points(layer(weights, (1, 64, 56, 56), groups=2))
    assert not points(layer(weights, shape, out_dtype="float64"))
    assert not points(layer(normal(32, 32, 3, 5), shape))
    assert not points(graph_of(nn.conv2d, shape, weights.shape))
    for factor in (np.inf, np.nan, 1e-36, 1e36):
        scaled = weights.copy()
        scaled[5] *= factor
        assert not points(layer(scaled, shape))
    with tirjit.transform.PassContext(disabled_pass=["relax.UseWinograd"]):
        lowered = tirjit.lower(layer(weights, shape), target=AVX2, first=Phase.GRAPH)
    assert not any(
        "winograd" in e.script() for e in lowered.functions.values() if isinstance(e, tir.PrimFunc)
    )


def test_layers_that_share_a_kernel_keep_their_own_weights(force):
    force(LARGE, 4, False)
    image, first, second = normal(1, 16, 8, 8), normal(16, 16, 3, 3), normal(16, 16, 3, 3)[::-1]

    def layers(x):
        for weights in (first, second, first):
            x = nn.relu(nn.conv2d(x, relax.const(weights / 8), padding=1))
        return x

    expected = image
    for weights in (first, second, first):
        expected = np.maximum(convolved(expected, weights / 8), 0)
    np.testing.assert_allclose(compiled(graph_of(layers, image.shape))(image), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "parallel_loops"),
    [((1, 32, 116, 116), 1), ((N, 32, 28, 28), 1), ((N, 128, 28, 28), 3)],
)
def test_the_weights_are_packed_ahead_and_threads_are_used(shape, parallel_loops):
    channels = shape[1]
    options = {"padding": 1, "data_layout": "NHWC", "kernel_layout": "OHWI"}
    module = layer(normal(channels, 3, 3, channels), (shape[0], *shape[2:], channels), **options)
    lowered = tirjit.lower(module, target=AVX2, first=Phase.GRAPH)
    (kernel,) = (each for each in lowered.functions.values() if isinstance(each, tir.PrimFunc))
    packed = [each.name for each in kernel.buffer_map.values() if each.name.endswith("packed")]
    assert len(packed) == 2  # The transformed weights, and those for the plain way.
    kinds = [each.kind for each in find(kernel, tir.For)]
    assert kinds.count(tir.ForKind.PARALLEL) == parallel_loops

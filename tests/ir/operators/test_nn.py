"""The neural-network operators against NumPy, on constant and on symbolic sizes."""

import itertools
import math
from operator import attrgetter

import numpy as np
import pytest

import tirjit
from support.running import assert_close
from support.tensors import floats, run_operator, run_te
from tirjit import relax, te, topi
from tirjit.error import TirjitError
from tirjit.ir.tir import Call
from tirjit.ir.traversal import find


def convolved(x, w, strides=1, padding=0, dilation=1, groups=1):
    rank = x.ndim - 2
    steps, gaps = np.broadcast_to(strides, rank), np.broadcast_to(dilation, rank)
    sides = np.resize(padding, 2 * rank)
    x = np.pad(x.astype("f8"), [(0, 0), (0, 0), *zip(sides[:rank], sides[rank:], strict=True)])
    sizes = (np.array(x.shape[2:]) - (np.array(w.shape[2:]) - 1) * gaps - 1) // steps + 1
    out = np.zeros((len(x), len(w), *sizes))
    for o, c, *tap in np.ndindex(w.shape):
        window = map(slice, tap * gaps, tap * gaps + (sizes - 1) * steps + 1, steps)
        channel = o // (len(w) // groups) * w.shape[1] + c
        out[:, o] += x[:, channel, *window] * w[o, c, *tap]
    return out


def scattered(x, w, strides=1, padding=0, output_padding=0, dilation=1, groups=1):
    sizes, taps = np.array(x.shape[2:]), np.array(w.shape[2:])
    whole = (sizes - 1) * strides + (taps - 1) * dilation + 1 + output_padding
    out = np.zeros((len(x), w.shape[1] * groups, *whole))
    for c, o, *tap in np.ndindex(w.shape):
        starts = np.array(tap) * dilation
        window = (slice(a, a + n * strides, strides) for a, n in zip(starts, sizes, strict=True))
        out[:, c // (len(w) // groups) * w.shape[1] + o, *window] += x[:, c] * w[c, o, *tap]
    return out[:, :, *(slice(padding, n - padding) for n in whole)]


def over_cells(x, cells, combine):
    """`cells(size)` lists the indices under each window along an axis."""
    for axis in range(2, x.ndim):
        x = np.stack([combine(x.take(each, axis), axis) for each in cells(x.shape[axis])], axis)
    return x


def pooled(kind):
    def reference(
        x, pool_size, strides=1, padding=0, dilation=1, ceil_mode=False, count_include_pad=False
    ):
        def cells(size):
            span, first = (pool_size - 1) * dilation + 1, 0 if count_include_pad else padding
            end = size if count_include_pad else size + 2 * padding
            count = (math.ceil if ceil_mode else math.floor)((end - span) / strides) + 1
            starts = [at for at in range(0, count * strides, strides) if at < end - padding]
            taps = (range(at - first, at - first + span, dilation) for at in starts)
            return [[at for at in each if 0 <= at < size] for each in taps]

        if count_include_pad:
            x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * (x.ndim - 2))
        return over_cells(x, cells, kind)

    return reference


def adaptive(kind):
    def reference(x, output_size):
        n = output_size
        return over_cells(
            x, lambda size: [range(i * size // n, -(-(i + 1) * size // n)) for i in range(n)], kind
        )

    return reference


def resized(x, size, method="linear", coordinate_transformation_mode="half_pixel", **options):
    for axis, new in enumerate(size, 2):
        old, at = x.shape[axis], np.arange(new)
        source = {
            "half_pixel": (at + 0.5) * old / new - 0.5,
            "asymmetric": at * old / new,
            "align_corners": at * (old - 1) / max(new - 1, 1),
        }[coordinate_transformation_mode]
        if method == "nearest_neighbor":
            rounded = {"floor": np.floor(source), "ceil": np.ceil(source)}
            nearest = rounded.get(options["rounding_method"], np.ceil(source - 0.5))
            x = x.take(nearest.astype(int), axis, mode="clip")
            continue
        taps = np.arange(-3, old + 3)
        d = abs(source[:, None] - taps)
        cubic = np.where(
            d < 1, 1.5 * d**3 - 2.5 * d**2 + 1, -0.5 * (d - 1) * (d - 2) ** 2 * (d < 2)
        )
        weights = np.maximum(1 - d, 0) if method == "linear" else cubic
        x = np.moveaxis(np.tensordot(weights, x.take(taps, axis, mode="clip"), (1, axis)), 0, axis)
    return x


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def standard(x, axes):
    x = x.astype("f8")
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def batch_norm(x, gamma, beta, mean, var, axis, training=True):
    if not training:
        return [(x - mean) / np.sqrt(var + 1e-5) * gamma + beta, mean, var]
    moved = 0.9 * mean + 0.1 * x.mean((0, 1)), 0.9 * var + 0.1 * x.var((0, 1))
    return [standard(x, (0, 1)) * gamma + beta, *moved]


def group_norm(x, gamma, beta, num_groups=None, **axes):
    groups = x.reshape(len(x), num_groups or x.shape[1], -1)
    return standard(groups, 2).reshape(x.shape) * gamma[:, None] + beta[:, None]


def attention(q, k, v, bias=0, scale=None, causal_mask=None, window_size=99):
    k, v = (each.repeat(q.shape[2] // k.shape[2], 2) for each in (k, v))
    scores = np.einsum("bihd,bjhd->bhij", q, k) * (scale or q.shape[3] ** -0.5) + bias
    if causal_mask:
        shape, offset = scores.shape[2:], (k.shape[1] - q.shape[1]) * (causal_mask != "TopLeft")
        seen = np.tri(*shape, offset) - np.tri(*shape, offset - window_size)
        scores = np.where(seen, scores, -np.inf)
    return np.einsum("bhij,bjhd->bihd", softmax(scores), v)


def padded(x, pad_width, pad_mode="constant", pad_value=0):
    mode = {"replicate": "edge", "circular": "wrap"}.get(pad_mode, pad_mode)
    value = {"constant_values": pad_value} if mode == "constant" else {}
    return np.pad(x, np.reshape(pad_width, (-1, 2)), mode, **value)


def lrn(x, size):
    squares = np.pad(x * x, [(0, 0), (1, 1), (0, 0)])
    return x / (2 + 1e-4 / 3 * (squares[:, 2:] + squares[:, 1:-1] + squares[:, :-2])) ** 0.75


def case(name, reference, *arrays, **options):
    arrays = [floats(*each) if isinstance(each, tuple) else each for each in arrays]
    return pytest.param(name, reference, arrays, options, id=name)


EDGES = np.array([-30, -2, -0.5, 0, 0.5, 7, 30, np.nan], "float32")
ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leakyrelu": lambda x: np.maximum(x, x / 100),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "selu": lambda x: 1.050701 * np.where(x > 0, x, 1.673263 * np.expm1(x)),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(0.7978846 * (x + 0.044715 * x**3))),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "hardsigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "dropout": lambda x: [x, np.ones_like(x)],
}
ROWS, IMAGE, HEADS = (2, 4, 3), (2, 1, 5, 8), [(2, 3, 4, 5), (2, 6, 2, 5), (2, 6, 2, 3)]
STATISTICS = ROWS, (3,), (3,), (3,), floats(3, low=0.5)
CASES = [
    *(case(f"nn.{name}", reference, EDGES) for name, reference in ACTIVATIONS.items()),
    case("nn.prelu", lambda x, a: np.where(x > 0, x, x * a[:, None]), ROWS, (4,)),
    case("nn.softmax", softmax, floats(*ROWS) * 100, axis=1),
    case("nn.log_softmax", lambda x: np.log(softmax(x)), ROWS),
    case("nn.conv1d", convolved, (2, 4, 7), (6, 2, 3), strides=2, padding=(2, 1), groups=2),
    case("nn.conv2d", convolved, (1, 2, 6, 7), (3, 2, 2, 3), strides=(1, 2), padding=(1, 0, 2, 1)),
    case("nn.conv2d", convolved, (1, 3, 6, 7), (3, 1, 2, 2), dilation=2, padding=(1, 2), groups=3),
    case("nn.conv3d", convolved, (1, 2, 3, 4, 5), (2, 2, 2, 1, 3), strides=2, padding=1),
    case("nn.conv1d_transpose", scattered, (2, 4, 5), (4, 3, 2), strides=2, dilation=2, groups=2),
    case("nn.conv1d_transpose", scattered, (1, 2, 7), (2, 3, 2), padding=2),
    case(
        "nn.conv2d_transpose",
        *(scattered, (1, 2, 3, 4), (2, 1, 3, 2)),
        **{"strides": 2, "padding": 1, "output_padding": 1},
    ),
    *(
        case(f"nn.{name}_pool2d", pooled(kind), IMAGE, pool_size=3, padding=1, **options)
        for name, kind in (("max", np.max), ("avg", np.mean))
        for options in ({"strides": 3, "ceil_mode": True}, {"strides": 2, "dilation": 2})
    ),
    case(
        "nn.avg_pool1d",
        *(pooled(np.mean), (1, 2, 8)),
        **{"pool_size": 3, "strides": 2, "padding": 1, "ceil_mode": True},
        count_include_pad=True,
    ),
    case("nn.max_pool3d", pooled(np.max), (1, 2, 3, 4, 5), pool_size=2, strides=2),
    *(case("nn.adaptive_avg_pool2d", adaptive(np.mean), IMAGE, output_size=n) for n in (1, 4, 7)),
    case("nn.adaptive_max_pool1d", adaptive(np.max), (1, 2, 7), output_size=3),
    case("nn.pad", padded, (3, 4), pad_width=(1, 0, 2, 3), pad_value=1.5),
    *(
        case("nn.pad", padded, (3, 4), pad_width=widths, pad_mode=mode)
        for mode in ("reflect", "replicate", "circular")
        for widths in ((0, 0, 2, 3), (7, 4, 0, 1))
    ),
    *(
        case("image.resize2d", resized, (1, 2, 3, 5), size=(7, 2), **method, **mode)
        for method, mode in itertools.product(
            [{"method": "linear"}, {"method": "cubic"}]
            + [
                {"method": "nearest_neighbor", "rounding_method": rounding}
                for rounding in ("floor", "ceil", "round_prefer_floor")
            ],
            [
                {"coordinate_transformation_mode": each}
                for each in ("half_pixel", "asymmetric", "align_corners")
            ],
        )
    ),
    case("image.resize1d", resized, (1, 2, 3), size=(5,)),
    case("image.resize3d", resized, (1, 1, 2, 3, 4), size=(3, 3, 2)),
    *(case("nn.batch_norm", batch_norm, *STATISTICS, axis=2, training=t) for t in (True, False)),
    case(
        "nn.layer_norm",
        *(lambda x, g, b, axes: standard(x, axes) * g + b, ROWS, (4, 3), (4, 3)),
        axes=(-2, -1),
    ),
    case("nn.group_norm", group_norm, ROWS, (4,), (4,), num_groups=2, channel_axis=1, axes=[2]),
    case("nn.instance_norm", group_norm, ROWS, (4,), (4,), channel_axis=1, axes=[2]),
    case(
        "nn.rms_norm", lambda x, w: x * w / np.sqrt((x * x).mean(2)[..., None] + 1e-5), ROWS, (3,)
    ),
    case("nn.lrn", lrn, floats(*ROWS) * 50, size=3),
    case("nn.attention", attention, *HEADS, (2, 1, 3, 6), scale=0.3),
    case("nn.attention", attention, *HEADS, causal_mask="TopLeft"),
    case("nn.attention", attention, *HEADS, causal_mask="BottomRight", window_size=2),
    case("nn.cross_entropy_with_logits", lambda x, y: -(x * y).sum() / 2, (2, 3), (2, 3)),
    case(
        "nn.pixel_shuffle",
        lambda x, **_: x.reshape(2, 2, 2, 3, 5).transpose(0, 3, 1, 4, 2).reshape(2, 6, 10),
        (8, 3, 5),
        upscale_factor=2,
    ),
]


@pytest.mark.parametrize("symbolic", [None, "distinct"])
@pytest.mark.parametrize(("name", "reference", "arrays", "options"), CASES)
def test_an_operator_agrees_with_numpy(name, reference, arrays, options, symbolic):
    got = run_operator(name, *arrays, symbolic=symbolic, **options)
    wanted = reference(*arrays, **options)
    for a, b in zip(got, wanted, strict=True) if isinstance(got, list) else [(got, wanted)]:
        assert (a.shape, a.dtype) == (np.shape(b), "float32")
        assert_close(a, np.float32(b))


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("name", "reference", "arrays", "options"), CASES)
def test_every_access_is_proven_in_bounds(name, reference, arrays, options, symbolic):
    is_image = any(each in name for each in ("conv", "pool", "resize"))
    free = {0, *range(2, 5)} if is_image else {0, 1} if "attention" in name else {0}
    shapes = [list(each.shape) for each in arrays]
    if symbolic:
        shapes[0] = [te.var(f"n{i}", "int64") if i in free else n for i, n in enumerate(shapes[0])]
    inputs = list(map(te.placeholder, shapes))
    result = tirjit.ir.services.operators.get()[f"relax.{name}"].compute(*inputs, **options)
    kernel = te.create_prim_func([*inputs, *(result if isinstance(result, list) else [result])])
    checked = tirjit.tir.transform.InsertBoundsChecks()(tirjit.IRModule.from_expr(kernel))
    assert not [call for call in find(checked["main"], Call) if call.intrinsic == "checked_index"]


def test_layouts_only_permute():
    x, w = floats(1, 4, 5, 6), floats(2, 2, 3, 2)
    layouts = {"data_layout": "NHWC", "kernel_layout": "HWIO", "out_layout": "CNWH"}
    arrays = x.transpose(0, 2, 3, 1).copy(), w.transpose(2, 3, 1, 0).copy()
    got = run_operator("nn.conv2d", *arrays, padding=1, groups=2, target="llvm", **layouts)
    assert_close(got, np.float32(convolved(x, w, padding=1, groups=2)).transpose(1, 0, 3, 2))


def test_narrow_types_accumulate_widely():
    ones = np.ones((1, 1, 2500), "float16")
    assert run_operator("nn.conv1d", ones, ones).item() == 2500
    large = np.full((1, 1, 4), 100, "int8")
    assert run_operator("nn.conv1d", large, large, out_dtype="int32").item() == 40000
    assert run_operator("nn.avg_pool1d", large, 4).item() == 100


def test_layer_norm_survives_a_large_mean():
    x, gamma = floats(2, 8) + 1000, np.ones(8, "float32")
    got = run_operator("nn.layer_norm", x, gamma, gamma, -1, center=False)
    np.testing.assert_allclose(got, standard(x, 1), atol=1e-3)


def test_the_default_rounding_repeats_pixels_for_a_whole_factor():
    x, options = floats(1, 1, 2, 2), {"coordinate_transformation_mode": "asymmetric"}
    got = run_operator("image.resize2d", x, 4, method="nearest_neighbor", **options)
    assert_close(got, x.repeat(2, 2).repeat(2, 3))


def test_resize_crops_and_extrapolates():
    x, mode = np.float32([[[0, 10, 20]]]), {"coordinate_transformation_mode": "tf_crop_and_resize"}
    got = run_operator("image.resize1d", x, 3, (0.25, 1.25), extrapolation_value=-1, **mode)
    assert got.ravel().tolist() == [5, 15, -1]


def test_nll_loss_weighs_ignores_and_checks_targets():
    x, targets, w = floats(3, 4), np.array([2, -100, 0]), floats(4, low=1)
    losses = np.float32([-x[0, 2] * w[2], 0, -x[2, 0] * w[0]])
    assert_close(run_operator("nn.nll_loss", x, targets, w, "none"), losses)
    assert_close(run_operator("nn.nll_loss", x, targets, w), losses.sum() / (w[2] + w[0]))
    with pytest.raises(IndexError):
        run_operator("nn.nll_loss", x, np.array([0, 4, 0]), target="llvm")


def test_symbolic_channels_that_disagree_fail_when_run():
    with pytest.raises(TirjitError, match="do not agree"):
        run_operator("nn.conv1d", floats(1, 3, 5), floats(2, 2, 3), symbolic="distinct")


@pytest.mark.parametrize(
    ("name", "shapes", "options", "message"),
    [
        ("nn.conv1d", [(1, 3, 5), (2, 2, 3)], {}, "do not agree"),
        ("nn.conv1d", [(1, 4, 5), (3, 2, 3)], {"groups": 2}, "do not agree"),
        ("nn.conv1d", [(1, 2, 2), (2, 2, 3)], {}, "does not fit"),
        ("nn.conv2d", [IMAGE, IMAGE], {"data_layout": "NCHW4c"}, "not an order"),
        ("nn.conv2d", [IMAGE, IMAGE], {"padding": (1, 2, 3)}, "`padding` takes"),
        ("nn.max_pool2d", [IMAGE], {"strides": 0}, "`strides` takes"),
        ("nn.pad", [(0,)], {"pad_width": (1, 1), "pad_mode": "reflect"}, "empty dimension"),
        ("nn.layer_norm", [ROWS, (4,), (3,)], {"axes": -1}, "`gamma` must have"),
        ("nn.attention", [(1, 2, 3, 4), (1, 2, 2, 4), (1, 2, 2, 4)], {}, "do not agree"),
        ("image.resize2d", [IMAGE], {"size": 3, "method": "area"}, "must be one of"),
    ],
)
def test_a_wrong_call_is_refused(name, shapes, options, message):
    operands = [relax.Var("x", relax.TensorStructInfo(shape)) for shape in shapes]
    with pytest.raises(TirjitError, match=message):
        relax.BlockBuilder().normalize(attrgetter(name)(relax.op)(*operands, **options))


def test_topi_has_its_own_argument_orders():
    x, w, a, b = floats(1, 2, 4, 5), floats(3, 2, 3, 3), floats(2, 3), floats(4, 3)
    for got, wanted in [
        (run_te(topi.nn.dense, a, b, floats(4)), a @ b.T + floats(4)),
        (run_te(topi.nn.matmul, a, b.T.copy()), a @ b.T),
        (run_te(topi.nn.batch_matmul, a[None], b[None]), (a @ b.T)[None]),
        (run_te(topi.nn.bias_add, x, floats(2)), x + floats(2)[:, None, None]),
        (run_te(topi.nn.flatten, x), x.reshape(1, -1)),
        (run_te(topi.nn.conv2d_nchw, x, w, 1, "SAME", 1), convolved(x, w, padding=1)),
        (run_te(topi.nn.pool2d, x, 2, 2, 1, 0, "max"), pooled(np.max)(x, 2, 2)),
        (run_te(topi.nn.global_pool, x, "avg"), x.mean((2, 3), keepdims=True)),
        (run_te(topi.nn.pad, a, (1, 0), (0, 2)), np.pad(a, [(1, 0), (0, 2)])),
        (run_te(topi.image.resize2d, x, (0,) * 4, (3, 3)), resized(x, (3, 3))),
    ]:
        assert_close(got, np.float32(wanted))

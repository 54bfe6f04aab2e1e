"""One compiled form serves every value of the inputs, unless one decides a rank or an axis."""

import numpy as np
import pytest

import tirjit
from support.onnx_cases import run_module
from support.onnx_models import agrees, floats, parsed
from tirjit import relax
from tirjit.error import TirjitError
from tirjit.onnx import InferenceSession
from tirjit.relax.frontend.onnx import from_onnx

END = 2**63 - 1


def ints(*values):
    return np.array(values, "int64")


CONSTANTS = {
    **{name: ints(value) for value, name in enumerate(["zero", "one", "two"])},
    **{"last": ints(-1), "nought": np.int64(0), "unit": np.int64(1), "floor": np.float32(0)},
}
X, V, IMAGE = floats(4, 6), floats(9), floats(1, 2, 5, 7)
POSITIVE = "m = Greater(x, floor) k = Compress(x, m)"
SIGNS = [[np.float32(each)] for each in ([1, -2, 3, 4, -5], [-1, 2], [-1, -2], [3, 1, 2])]


def model_of(inputs, body, outputs="y"):
    return parsed(f"g ({inputs}) => ({outputs}) {{ {body} }}", 19, **CONSTANTS)


def compiled(model):
    main = relax.VirtualMachine(relax.build(from_onnx(model), "llvm"), tirjit.cpu())["main"]

    def run(*arrays):
        result = main(*map(np.asarray, arrays))
        return list(map(np.asarray, result if isinstance(result, tuple) else [result]))

    return run


CASES = {
    "slice": (
        "float[n, 6] x, int64[1] a, int64[1] b, int64[1] c",
        "s = Slice(x, a, b, one, c) y = Softmax<axis = 0>(s)",
        [[X, *ints(*each)[:, None]] for each in [(1, END, 2), (-2, -END, -1), (4, 2, 1)]],
        ([X, ints(0), ints(3), ints(0)], "stride of the slice is 0"),
    ),
    "reshape": (
        "float[4, 6] x, int64[1] a",
        "s = Concat<axis = 0>(a, last, two) y = Reshape(x, s)",
        [[X, ints(size)] for size in (3, 0, 12)],
        ([X, ints(5)], "does not fit"),
    ),
    "mask from lengths": (
        "int64[n] lengths",
        "most = ReduceMax<keepdims = 0>(lengths) steps = Range(nought, most, unit) "
        "column = Unsqueeze(lengths, last) y = Less(steps, column)",
        [[ints(3, 1, 7)], [ints(1, 0)], [ints(0)]],
        None,
    ),
    "expand and tile": (
        "float[n, 1] x, int64[2] s, int64[2] r",
        "e = Expand(x, s) y = Tile(e, r)",
        [
            [V[:n, None], ints(*s), ints(*r)]
            for n, s, r in [(3, (1, 2), (2, 1)), (1, (4, 1), (1, 0))]
        ],
        ([V[:3, None], ints(2, 2), ints(1, 1)], "do not broadcast"),
    ),
    "fill": (
        "int64[2] s",
        "y = ConstantOfShape(s)",
        [[ints(2, 3)], [ints(0, 1)]],
        ([ints(-2, -3)], "negative size"),
    ),
    "pad": (
        "float[n, 6] x, int64[4] p",
        'r = Pad<mode = "reflect">(x, p) y = Pad(r, p)',
        [[X, ints(1, 0, 2, 3)], [X, ints(0, 0, 0, 0)]],
        ([X, ints(-3, 0, -2, 0)], "crop too much"),
    ),
    "top k": (
        "float[n] x, int64[1] k",
        "y, i = TopK(x, k)",
        [[V, ints(k)] for k in (3, 9)],
        ([V, ints(10)], "has no"),
    ),
    "split": (
        "float[n] x, int64[3] s",
        "a, b, c = Split(x, s) y = Concat<axis = 0>(c, a, b)",
        [[V, ints(2, 3, 4)], [V, ints(0, 9, 0)]],
        ([V, ints(2, 3, 3)], "cannot be split"),
    ),
    "one hot": (
        "int64[n] x, float depth, float[2] values",
        "y = OneHot(x, depth, values)",
        [[ints(0, -1, 2), np.float32(depth), V[:2]] for depth in (3, 5)],
        ([ints(0), np.float32(0), V[:2]], "must be positive"),
    ),
    "resize": (
        "float[1, 2, h, w] x, float[2] s",
        'y = Resize<mode = "linear", axes = [2, 3]>(x, "", s)',
        [[IMAGE, np.float32(each)] for each in [(2, 1), (0.6, 1.5), (1, 1)]],
        ([IMAGE, np.float32([1, -1])], "must be positive"),
    ),
    "nonzero": (
        "float[a, b] x",
        "m = Greater(x, floor) i = NonZero(m) t = Transpose(i) y = GatherND(x, t)",
        [[X], [abs(X)]],
        None,
    ),
    "unique": (
        "int64[n] x",
        "u, i, r, c = Unique(x) w = Mul(u, c) y = Gather(w, r)",
        [[ints(3, 1, 3, 2, 1, 3)], [ints(4)]],
        None,
    ),
    "padding that depends on what is left": (
        "float[n] x",
        f"{POSITIVE} axes = Concat<axis = 0>(zero, one) row = Unsqueeze(k, axes) "
        'y = MaxPool<kernel_shape = [3], strides = [2], auto_pad = "SAME_UPPER">(row)',
        [[np.float32(each)] for each in ([1, -2, 3, 4, -5], [5, 1, -1, 2, 3], [2])],
        None,
    ),
    "what follows stretches": (
        "float[n] x",
        f"{POSITIVE} f = Slice(k, zero, one) a = Add(k, f) y = Mul(a, f)",
        SIGNS,
        None,
    ),
    "what follows may be empty": (
        "float[n] x",
        f"{POSITIVE} s = Shape(k) t = Concat<axis = 0>(one, s) r = Reshape<allowzero = 1>(k, t) "
        "y = ReduceMax(r, one)",
        SIGNS,
        None,
    ),
}


@pytest.mark.parametrize(("inputs", "body", "feeds", "bad"), CASES.values(), ids=CASES)
def test_one_module_takes_every_value(inputs, body, feeds, bad):
    run = compiled(model := model_of(inputs, body))
    for arrays in feeds:
        feed = {each.name: np.asarray(a) for each, a in zip(model.graph.input, arrays, strict=True)}
        agrees(model, feed, actual=run(*arrays))
    if bad:
        with pytest.raises(TirjitError, match=bad[1]):
            run(*bad[0])


@pytest.mark.parametrize("target", ["interpreter", "llvm"])
def test_the_top_none_is_empty(target):
    module = from_onnx(model_of("float[n] x, int64[1] k", "y, i = TopK(x, k)"))
    assert run_module(module, [V, ints(0)], target)[0].shape == (0,)


def test_only_an_axis_selects_a_form_and_reaches_the_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("TIRJIT_CACHE_DIR", str(tmp_path))
    body = (
        "real = Greater(ids, zero) flags = Cast<to = 7>(real) count = ReduceSum(flags) "
        "kept = Slice(ids, zero, count) head = Slice(ids, zero, one) axis = Mod(head, two) "
        "y = Unsqueeze(kept, axis)"
    )
    session, secrets = InferenceSession(model_of("int64[n] ids", body)), []
    for seed in range(6):
        kept = np.random.default_rng(seed).integers(1, 2**40, 20 + seed) * 2 + seed % 2
        (y,) = session.run(None, {"ids": np.pad(kept, (0, 10 - seed))})
        np.testing.assert_array_equal(y, np.expand_dims(kept, seed % 2), strict=True)
        secrets += [kept[:1].tobytes(), str(kept[0]).encode()]
    assert len(session._variants._kept) == 3  # What computes the axis, and a form for each axis.
    stored = [each.read_bytes() for each in tmp_path.rglob("*") if each.is_file()]
    assert stored
    assert not any(secret in content for secret in secrets for content in stored)
    session.export_library(tmp_path / "odd.tirjit", {"ids": ints(3, 0)})
    with pytest.raises(ValueError, match="compiled for"):
        tirjit.runtime.load_module(tmp_path / "odd.tirjit")(ints(4, 0))


def test_a_size_from_data_that_decides_a_rank_selects_a_form():
    model = model_of("float[n] x", f"{POSITIVE} y = Squeeze(k)")
    session = InferenceSession(model)
    for (x,) in SIGNS:
        agrees(model, {"x": x}, actual=session.run(None, {"x": x}))
    assert len(session._variants._kept) == 3


def loop(count, condition, steps, outputs="y, rows"):
    body = f"turn (int64 i, bool on, float[?] v) => (bool more, float[?] w, row) {{ {steps} }}"
    text = f"{outputs} = Loop({count}, {condition}, x) <body = {body}>"
    return compiled(model_of("float[n] x, int64 count, bool starts, float limit", text, outputs))


def test_a_counted_loop_stacks_its_rows():
    run = loop("count", '""', "more = Identity(on) w = Add(v, x) row = Gather(w, i)")
    for count in (5, 0, -1):
        y, rows = run(V, count, True, np.float32(0))
        turns = max(count, 0)
        np.testing.assert_allclose(y, V * (turns + 1), 1e-6)
        np.testing.assert_allclose(rows, V[:turns] * np.arange(2, turns + 2), 1e-6)


def test_a_conditional_loop_grows_what_it_carries_and_its_stack():
    steps = (
        "tail = Slice(v, zero, one) w = Concat<axis = 0>(v, tail) "
        "total = ReduceSum<keepdims = 0>(w) more = Less(total, limit) row = Mul(tail, total)"
    )
    run, x = loop("count", "starts", steps), np.ones(2, "float32")
    for count, starts, limit, turns in [(END, True, 42, 40), (3, True, 42, 3), (9, False, 42, 0)]:
        y, rows = run(x, count, starts, np.float32(limit))
        assert y.tolist() == [1] * (2 + turns)
        assert rows.tolist() == [[3 + turn] for turn in range(turns)]


def test_rows_that_change_their_shape_are_an_error():
    run = loop("count", '""', "more = Identity(on) w = Concat<axis = 0>(v, v) row = Identity(w)")
    assert run(V, 1, True, np.float32(0))[1].shape == (1, 18)
    with pytest.raises(TirjitError, match="shape"):
        run(V, 2, True, np.float32(0))


def test_a_scan_of_open_length_in_both_directions():
    text = """y, sums = Scan(start, x) <
        num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = turn (float[4] old, float[4] column) => (float[4] new, float[4] row) {
            new = Add(old, column) row = Identity(new) }>"""
    run = compiled(model_of("float[4] start, float[4, n] x", text, "y, sums"))
    for x in (X, X[:, :0].copy()):
        y, sums = run(V[:4], x)
        np.testing.assert_allclose(y, V[:4] + x.sum(1), atol=1e-5)
        np.testing.assert_allclose(sums, V[:4, None] + x[:, ::-1].cumsum(1)[:, ::-1], atol=1e-5)


def test_a_loop_that_carries_a_sequence_needs_a_constant_count():
    text = """empty = SequenceEmpty() three = Constant<value_int = 3>()
        all = Loop(COUNT, "", empty) <body = turn (int64 i, bool on, old) => (bool more, new) {
            more = Identity(on) row = Gather(x, i) new = SequenceInsert(old, row) }>
        y = ConcatFromSequence<axis = 0>(all)"""
    inputs = "float[4, 6] x, int64 count"
    (y,) = compiled(model_of(inputs, text.replace("COUNT", "three")))(X, 0)
    np.testing.assert_array_equal(y, X[:3].ravel())
    with pytest.raises(ValueError, match="constant count"):
        from_onnx(model_of(inputs, text.replace("COUNT", "count")))

import gc
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import tirjit
import tirjit.onnx as ort
from support.onnx_models import parsed
from support.processes import output_of
from support.small_models import WEIGHT, layer, model_of, unsqueezer
from tirjit.backends.native.cache import cache_folder
from tirjit.error import InvalidValueError, TirjitError
from tirjit.ir import services
from tirjit.plugins.onnx import variants

X = np.arange(8, dtype="float32").reshape(2, 4)


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Start from an empty cache, and list the runs of the pipeline."""
    runs, lower = [], variants.lower
    monkeypatch.setenv("TIRJIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(services, "IMPORT_TIME", float("inf"))
    monkeypatch.setattr(variants, "lower", lambda *a, **k: runs.append(1) or lower(*a, **k))
    return runs


def first_output(session, **feed):
    return session.run(None, feed)[0]


def test_a_program_for_onnx_runtime_runs():
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads, options.enable_mem_pattern = 1, False
    onnx.helper.set_model_props(model := layer(), {"labels": "a b"})
    session = ort.InferenceSession(
        model.SerializeToString(), sess_options=options, providers=ort.get_available_providers()
    )
    described = [(each.name, each.type, each.shape) for each in session.get_inputs()]
    assert described == [("x", "tensor(float)", ["batch", 4])]
    assert [each.name for each in session.get_outputs()] == ["y", "z"]
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_modelmeta().custom_metadata_map == {"labels": "a b"}
    for x in (X, X.tolist(), np.asfortranarray(X), X.astype(">f4"), tirjit.nd.array(X)):
        z, y = session.run(["z", "y"], {"x": x}, ort.RunOptions())
        assert np.array_equal(y, X @ WEIGHT) and np.array_equal(z, np.maximum(y, 0))
        assert type(y) is np.ndarray and y.flags.writeable


def warm_session():
    session = ort.InferenceSession(layer().SerializeToString())
    for _ in range(3):
        first_output(session, x=X)
    return session


def test_a_repeated_feed_runs_with_no_python_but_run():
    session, called = warm_session(), []
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
    try:
        y, _ = session.run(None, {"x": X})
    finally:
        sys.setprofile(None)
    assert called == ["run"] and np.array_equal(y, X @ WEIGHT)


def test_a_feed_unlike_the_last_is_still_checked():
    session, unaligned = warm_session(), np.ndarray(X.shape, X.dtype, bytearray(33), 1)
    unaligned[:] = X
    for x in (X[:1], X[::-1], np.asfortranarray(X), X.astype(">f4"), unaligned, X.tolist()):
        for given in (x, x, x, X, X):
            assert np.array_equal(first_output(session, x=given), np.array(given) @ WEIGHT)
    for feed in (
        {"x": X.view("int32")},
        {"x": X.reshape(2, 4, 1)},
        {"x": np.ma.masked_less(X, 1)},
        {"x": X, "more": X},
        {"other": X},
        [X],
    ):
        first_output(session, x=X)
        with pytest.raises(TirjitError):
            session.run(None, feed)


def test_outputs_reuse_memory_only_once_it_is_free():
    session = warm_session()
    kept = [first_output(session, x=X + step)[1:] for step in range(8)]
    assert all(np.array_equal(y, (X + step)[1:] @ WEIGHT) for step, y in enumerate(kept))
    assert len({first_output(session, x=X).ctypes.data for _ in range(8)}) == 1


def test_a_small_output_does_not_hold_the_memory_of_a_large_one():
    session, large = warm_session(), np.ones((100_000, 4), "float32")
    tracemalloc.start()
    try:
        session.run(None, {"x": large})
        small = session.run(None, {"x": X})
        assert tracemalloc.get_traced_memory()[0] < large.nbytes / 10
    finally:
        tracemalloc.stop()
    assert np.array_equal(small[0], X @ WEIGHT)


@pytest.mark.parametrize(
    ("names", "feed", "cause"),
    [
        (None, {}, "`x` is missing"),
        (None, {"x": X, "q": X}, "no input `q`"),
        (None, {"x": X.astype("float64")}, "must be float32, not float64"),
        (None, {"x": X.T}, r"must have the shape \['batch', 4\], not \[4, 2\]"),
        (None, {"x": None}, "must be an array"),
        (None, [X], "dictionary"),
        (["q"], {"x": X}, "no output `q`"),
        ("y", {"x": X}, "a list of names"),
    ],
)
def test_wrong_calls_are_explained(names, feed, cause):
    with pytest.raises(TirjitError, match=cause):
        ort.InferenceSession(layer()).run(names, feed)


def test_a_model_that_cannot_run_does_not_open(tmp_path):
    unknown = model_of("f (float[2] x) => (float[2] y) { y = Imaginary(x) }")
    for model, cause in [(unknown, "Imaginary"), (b"\xff", "ONNX"), (tmp_path / "no", "read")]:
        with pytest.raises(TirjitError, match=cause):
            ort.InferenceSession(model)


def test_one_compile_serves_every_size_and_thread(compiles):
    session = ort.InferenceSession(layer())
    inputs = [np.full((size % 13, 4), size, "float32") for size in range(400)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: first_output(session, x=x), inputs))
    assert all(np.array_equal(y, x @ WEIGHT) for x, y in zip(inputs, results, strict=True))
    assert len(compiles) == 1


def test_an_initializer_is_overridden_with_one_more_compile(compiles):
    session = ort.InferenceSession(layer())
    for factor in (2, 3):
        assert np.array_equal(first_output(session, x=X, w=WEIGHT * factor), X @ WEIGHT * factor)
    assert np.array_equal(first_output(session, x=X), X @ WEIGHT) and len(compiles) == 2


def test_specializations_are_bounded_and_come_back_from_disk(compiles, monkeypatch):
    monkeypatch.setattr(variants, "_MOST_VARIANTS", 3)
    session, x = ort.InferenceSession(unsqueezer()), np.arange(6, dtype="float32")
    for axes in 2 * [(0, 1), (0, 2), (1, 2), (-1, 0)]:
        assert np.array_equal(
            first_output(session, x=x, to=np.array(axes)), np.expand_dims(x, axes)
        )
    assert len(compiles) == 4 and len(session._variants._kept) == 3


@pytest.mark.parametrize(
    ("nodes", "expected", "lengths"),
    [
        ("y = Concat<axis = 0>(a, b)", np.append, [(4, 3), (2, 9), (5, 5), (1, 7), (6, 2)]),
        ("y = Sub(a, b)", np.subtract, [(4, 1), (5, 5), (9, 1), (1, 1), (2, 1)]),
        ("y = Slice(a, zero, end)", lambda a, b: a[:99], [(n, n) for n in (120, 7, 100, 99, 300)]),
    ],
    ids=["one name", "broadcast", "comparison"],
)
def test_a_broken_assumption_costs_one_compile(compiles, nodes, expected, lengths):
    text = f"f (float[n] a, float[n] b) => (float[?] y) {{ {nodes} }}"
    model = model_of(text, zero=np.array([0]), end=np.array([99]))
    for session in (ort.InferenceSession(model), ort.InferenceSession(model)):
        for pair in lengths:
            a, b = (np.arange(1, n + 1, dtype="float32") ** 2 for n in pair)
            for _ in range(3):
                assert np.array_equal(first_output(session, a=a, b=-b), expected(a, -b))
    assert len(compiles) == 2


def test_sizes_that_must_be_equal_may_not_differ():
    session = ort.InferenceSession(model_of("f (float[n] a, float[n] b) => (y) { y = Sub(a, b) }"))
    with pytest.raises(InvalidValueError, match="do not broadcast"):
        first_output(session, a=X[0], b=X[0, :3])


def test_a_merged_decoder_compiles_once_more_for_all_prompts(compiles):
    """Its first step is fed a placeholder for the cache, whose length has the prompt's name."""
    text = """f (float[b, n] x, float[b, n] cache, bool[1] cached) => (float[b, n] y) {
        y = If(cached) <
            then_branch = later () => (float[b, n] p) { p = Mul(x, cache) },
            else_branch = first () => (float[b, n] q) { q = Neg(x) }
        > }"""
    session = ort.InferenceSession(model_of(text))
    for length, placeholder in ((5, 1), (7, 0), (3, 1), (9, 1)):
        x, cache = np.full((1, length), 3, "float32"), np.ones((1, placeholder), "float32")
        assert np.array_equal(first_output(session, x=x, cache=cache, cached=[False]), -x)
        assert np.array_equal(first_output(session, x=x, cache=x, cached=[True]), x * x)
    assert len(compiles) == 2
    assert np.array_equal(first_output(session, x=x, cache=cache, cached=[True]), x)


def test_the_file_may_go_but_not_change(tmp_path, compiles):
    onnx.save(layer(), path := tmp_path / "model.onnx")
    overwritten = ort.InferenceSession(path)
    onnx.save(layer(-WEIGHT), path)
    deleted = ort.InferenceSession(path)
    path.unlink()
    assert np.array_equal(first_output(overwritten, x=X), -first_output(deleted, x=X))
    assert not first_output(deleted, x=X, w=0 * WEIGHT).any()
    with pytest.raises(InvalidValueError, match="has changed"):
        first_output(overwritten, x=X, w=WEIGHT)


def test_external_data_is_in_the_key(tmp_path, compiles):
    path, data = tmp_path / "model.onnx", tmp_path / "weights"
    onnx.save(layer(), path, save_as_external_data=True, location=data.name, size_threshold=0)
    for factor in (1, 2, 1):
        data.write_bytes((WEIGHT * factor).tobytes())
        assert np.array_equal(first_output(ort.InferenceSession(path), x=X), X @ WEIGHT * factor)
    assert len(compiles) == 2
    with pytest.raises(InvalidValueError, match="Give its path"):
        ort.InferenceSession(path.read_bytes())


def test_external_data_may_be_linked_to_where_the_model_is(tmp_path):
    """Hugging Face's cache is laid out so."""
    snapshot, blobs = tmp_path / "snapshot", tmp_path / "blobs"
    snapshot.mkdir(), blobs.mkdir()
    path, data = snapshot / "model.onnx", snapshot / "weights"
    onnx.save(layer(), path, save_as_external_data=True, location=data.name, size_threshold=0)
    for blob, link in (("1", path), ("2", data)):
        link.rename(blobs / blob)
        link.symlink_to(f"../blobs/{blob}")
    assert np.array_equal(first_output(ort.InferenceSession(path), x=X), X @ WEIGHT)
    # Any other place is refused, even though the cache holds a build with the same data.
    (blobs / "2").rename(tmp_path / "2")
    data.unlink(), data.symlink_to("../2")
    with pytest.raises(InvalidValueError, match="outside the model's folder"):
        ort.InferenceSession(path)


def test_an_output_may_be_added_by_its_name_alone():
    model = parsed("g (float[n, 2] x) => (float[n, 2] y) { inner = Less(x, x) y = Neg(x) }")
    model.graph.output.add().name = "inner"
    session = ort.InferenceSession(model)
    added = session.get_outputs()[1]
    assert (added.name, added.type, added.shape) == ("inner", "tensor(bool)", ["n", 2])
    assert session.run(["inner"], {"x": [[1, 2]]})[0].tolist() == [[False, False]]


def test_an_output_needs_no_type_where_a_value_decides_its_shape():
    session = ort.InferenceSession(
        parsed("g (float[2] x, int64[2] s) => (y) { y = Reshape(x, s) }")
    )
    assert session.run(None, {"x": [1, 2], "s": [2, 1]})[0].tolist() == [[1], [2]]


@pytest.mark.parametrize(("start", "end", "step"), [(1, 2**62, -1), (-2, -(2**62), 1)])
def test_a_slice_of_an_open_axis_may_always_be_empty(start, end, step):
    bounds = {"a": np.array([start]), "b": np.array([end]), "c": np.array([step])}
    text = "g (float[m, n] x) => (y) { y = Slice(x, a, b, axes, c) }"
    session = ort.InferenceSession(parsed(text, axes=np.array([1]), **bounds))
    for size in (1, 2, 5):
        assert first_output(session, x=np.ones((2, size), "float32")).shape == (2, 0)


def test_attention_may_state_the_heads_of_an_open_axis():
    text = (
        "g (float[1, h, 3, 8] q) => (y) { y = Attention<q_num_heads=2, kv_num_heads=2>(q, q, q) }"
    )
    session, q = ort.InferenceSession(parsed(text, 23)), np.ones((1, 2, 3, 8), "float32")
    np.testing.assert_allclose(first_output(session, q=q), q, rtol=1e-6)
    with pytest.raises(InvalidValueError, match="has 1 heads"):
        first_output(session, q=q[:, :1])


def test_a_damaged_entry_heals(compiles):
    ort.InferenceSession(layer())
    (library,) = (e for e in cache_folder().iterdir() if b"tirjit library" in e.read_bytes())
    library.write_bytes(library.read_bytes().replace(WEIGHT[0].tobytes(), bytes(12)))
    for _ in range(2):
        assert np.array_equal(first_output(ort.InferenceSession(layer()), x=X), X @ WEIGHT)
    assert len(compiles) == 2


def test_the_parsed_model_is_not_kept(tmp_path, compiles):
    (model := layer()).doc_string = "not kept"
    onnx.save(model, tmp_path / "model.onnx")
    del model
    session = ort.InferenceSession(tmp_path / "model.onnx")
    gc.collect()
    assert not any(getattr(e, "doc_string", 0) == "not kept" for e in protos()) and session


def protos():
    held = (each for owner in gc.get_objects() for each in gc.get_referents(owner))
    return [each for each in held if type(each) is onnx.ModelProto]


def test_a_warm_start_reads_no_model_and_runs_no_pass(tmp_path, compiles):
    onnx.save(layer(), tmp_path / "model.onnx")
    ort.InferenceSession(tmp_path / "model.onnx")
    script = """
import sys, numpy, tirjit.onnx
sys.modules["onnx"] = sys.modules["tirjit.passes"] = sys.modules["islpy"] = None
print(tirjit.onnx.InferenceSession("model.onnx").run(["y"], {"x": [[1, 1, 1, 1]]})[0].sum())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=os.environ)
    assert float(printed) == WEIGHT.sum()


def test_a_session_is_exported(tmp_path):
    ort.InferenceSession(layer()).export_library(path := tmp_path / "library")
    assert np.array_equal(tirjit.runtime.load_module(path)(X)[0], X @ WEIGHT)
    special, x = ort.InferenceSession(unsqueezer()), np.ones(6, "float32")
    with pytest.raises(InvalidValueError, match="the values in `to`"):
        special.export_library(path)
    special.export_library(path, {"x": x, "to": np.array([0, 2])})
    assert tirjit.runtime.load_module(path)(x).shape == (1, 6, 1)


SESSION_THREADS = """
import numpy as np
import tirjit.onnx as ort
from support.pool_scenarios import statuses
from support.small_models import model_of

model = model_of("g (float[2048, 1024] x) => (float[2048, 1024] y) { y = Tanh(x) }")
x, others = np.ones((2048, 1024), "float32"), len(statuses())
for count, expected in [(1, 1), (3, 3), (0, 4), (10_000, 4)]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = count
    session = ort.InferenceSession(model, options)
    for _ in range(30):  # A worker starts only if there is work left for it.
        session.run(None, {"x": x})
    assert len(statuses()) - others == expected - 1, count
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_each_session_has_its_own_count_of_threads(tmp_path):
    output_of(SESSION_THREADS, tmp_path, NUMBA_NUM_THREADS=4)


def test_a_transposed_convolution_may_have_no_output():
    model = model_of(
        "f (float[1, 1, 1] x) => (y) { y = ConvTranspose<pads = [1, 1]>(x, w) }",
        w=np.ones((1, 3, 2), "float32"),
    )
    (y,) = ort.InferenceSession(model).run(None, {"x": np.ones((1, 1, 1), "float32")})
    assert y.shape == (1, 3, 0)


def test_very_many_tensors_are_joined_in_groups():
    feed = {f"x{k}": np.full((2, 3), k, "float32") for k in range(97)}
    inputs, names = ", ".join(f"float[b, 3] {name}" for name in feed), ", ".join(feed)
    model = model_of(f"f ({inputs}) => (y) {{ y = Concat<axis = 1>({names}) }}")
    (y,) = ort.InferenceSession(model).run(None, feed)
    np.testing.assert_array_equal(y, np.concatenate([*feed.values()], 1))


def test_a_small_model_reads_fortran_order_in_place(compiles):
    text = """g (float[n,50] x, float[50] b) => (float[] y, float[] z) {
        s = Add(x, b)  y = ReduceMax<axes = [1]>(s)  z = Identity(x) }"""
    session, b = ort.InferenceSession(parsed(text, opset=13)), np.arange(50, dtype="float32")
    for rows, order in ((100, "F"), (100, "F"), (100, "C"), (130, "F"), (2, "F"), (50, "C")):
        x = np.random.default_rng(rows).random((rows, 50), "float32").copy(order)
        y, z = session.run(None, {"x": x, "b": b})
        assert np.array_equal(y, (x + b).max(1, keepdims=True)) and np.array_equal(z, x)
    assert len(compiles) == 2
    session.run(None, {"x": np.zeros((100, 50), "float32", "F"), "b": b})
    with pytest.raises(InvalidValueError, match="`x`"):
        session.run(None, {"x": np.zeros((50, 100), "float32", "F"), "b": b})


def test_fortran_order_after_the_file_is_overwritten(tmp_path):
    onnx.save(
        parsed("g (float[n,50] x) => (float[] y) { y = Neg(x) }"), path := tmp_path / "m.onnx"
    )
    session, x = ort.InferenceSession(path), np.ones((100, 50), "float32", "F")
    path.write_bytes(b"")
    assert np.array_equal(session.run(None, {"x": x})[0], -x)

"""What clients of ONNX Runtime call besides `run`. Where it can, a test runs on both."""

import json
import pickle
import queue
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import tirjit.onnx as ort
from support.onnx_models import parsed
from support.processes import output_of
from tirjit.error import TirjitError

X = np.arange(-2, 4, dtype="float32").reshape(3, 2)
both = pytest.mark.parametrize("runtime", [onnxruntime, ort], ids=["theirs", "ours"])


def model(signature="(float[n, 2] x) => (float[n, 2] y, float[n, 2] z)"):
    made = parsed(f"g {signature} {{ y = Neg(x)  z = Abs(x) }}")
    made.ir_version = 9
    for first in made.graph.input[0].type.tensor_type.shape.dim[:1]:
        first.denotation = "DATA_BATCH"
    return made.SerializeToString()


def test_options_have_the_same_defaults():
    for kind in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(ort, kind)(), getattr(onnxruntime, kind)()
        for name, value in vars(ours).items():
            if not name.startswith("_"):
                assert value == getattr(wanted := getattr(theirs, name), "value", wanted), name


@both
def test_the_attributes_that_clients_read(runtime, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(model())
    options, cpu = runtime.SessionOptions(), "CPUExecutionProvider"
    options.intra_op_num_threads, options.optimized_model_filepath = -1, str(tmp_path / "saved")
    session = runtime.InferenceSession(path, options, [(cpu, {})])
    assert (session._model_path, session._providers) == (str(path), [cpu])
    assert session.get_provider_options() == session._provider_options == {cpu: {}}
    assert session.get_modelmeta().version == 2**63 - 1
    assert len(onnx.load(tmp_path / "saved").graph.node) == 2
    with pytest.warns(UserWarning, match="CUDA"):
        session.set_providers(["CUDAExecutionProvider"])


@both
def test_shapes_are_inferred_and_unknown_ranks_are_empty(runtime):
    session = runtime.InferenceSession(model("(float[3, 2] x) => (float[] y, float[a, b] z)"))
    assert [each.shape for each in session.get_outputs()] == [[3, 2], [3, 2]]
    session = runtime.InferenceSession(model("(float[] x) => (float[] y, float[] z)"))
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == []


@both
@pytest.mark.parametrize(("kind", "key"), [("name", "n"), ("denotation", "DATA_BATCH")])
def test_an_open_size_is_fixed(runtime, kind, key):
    options = runtime.SessionOptions()
    getattr(options, f"add_free_dimension_override_by_{kind}")(key, 3)
    session = runtime.InferenceSession(model(), options)
    if runtime is ort:
        options.add_free_dimension_override_by_name("n", 2)  # Too late for this session.
        session = pickle.loads(pickle.dumps(session))
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [3, 2]
    assert np.array_equal(session.run(["y"], {"x": X})[0], -X)
    with pytest.raises(Exception, match="x"):
        session.run(None, {"x": X[:2]})
    assert runtime.InferenceSession(model()).get_inputs()[0].shape == ["n", 2]


@both
def test_values_share_memory_and_are_fed(runtime):
    value = runtime.OrtValue.ortvalue_from_numpy(x := X.copy())
    assert (value.shape(), value.data_type(), value.element_type()) == ([3, 2], "tensor(float)", 1)
    value.update_inplace(2 * X)
    assert value.data_ptr() == x.ctypes.data and np.array_equal(x, 2 * X)
    session = runtime.InferenceSession(model())
    assert np.array_equal(session.run(["y"], {"x": value})[0], -x)
    assert np.array_equal(session.run_with_ort_values(["z"], {"x": value})[0].numpy(), abs(x))
    for code in (*range(1, 8), *range(9, 14), 16):
        assert runtime.OrtValue.ortvalue_from_shape_and_type([2], code).element_type() == code


@both
def test_a_binding_reads_and_writes_the_memory_of_its_caller(runtime):
    session, x, y = runtime.InferenceSession(model()), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    for _ in range(3):
        x += 1
        session.run_with_iobinding(binding)
        assert np.array_equal(y, -x) and np.array_equal(binding.copy_outputs_to_cpu(), [abs(x), -x])
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data


def test_a_bound_output_may_be_the_input():
    session, value = ort.InferenceSession(model()), ort.OrtValue.ortvalue_from_numpy(X.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("z", value)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert np.array_equal(binding.copy_outputs_to_cpu(), [abs(X), -X])


@pytest.mark.parametrize(
    ("bind", "cause"),
    [
        (lambda b, at: None, "no output is bound"),
        (lambda b, at: b.bind_output("q"), "no output `q`"),
        (lambda b, at: b.bind_cpu_input("q", X), "no input `q`"),
        (lambda b, at: b.bind_output("y", "cuda"), "only device"),
        (lambda b, at: b.bind_output("y") or b.get_outputs(), "no value yet"),
        (lambda b, at: b.bind_output("y", "cpu", 0, np.float32, [2, 2], at), r"has \[2, 2\]"),
        (lambda b, at: b.bind_output("y", "cpu", 0, np.int32, [3, 2], at), "buffer is int32"),
        (lambda b, at: b.bind_output("y", "cpu", 0, np.float32, [3, 2], 0), "an address"),
        (lambda b, at: b.bind_output("y", buffer_ptr=at), "element type None"),
        (lambda b, at: b.bind_output("y", "cpu", 0, np.float32, [-1, 2], at), "the shape"),
    ],
)
def test_a_wrong_binding_is_explained_and_writes_nothing(bind, cause):
    session, y = ort.InferenceSession(model()), np.zeros_like(X)
    (binding := session.io_binding()).bind_cpu_input("x", X)
    with pytest.raises(TirjitError, match=cause):
        bind(binding, y.ctypes.data)
        session.run_with_iobinding(binding)
    assert not y.any()


def test_a_run_in_the_background_calls_back_with_outputs_or_an_error():
    session, calls = ort.InferenceSession(model()), queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *given: calls.put(given), "mine")
    outputs, *rest = calls.get(timeout=60)
    assert np.array_equal(outputs, [-X]) and rest == ["mine", ""]
    session.run_async(None, {}, lambda *given: calls.put(given), None)
    outputs, _, message = calls.get(timeout=60)
    assert outputs == [] and "`x` is missing" in message


@both
def test_a_profile_holds_every_run_until_it_ends(runtime, tmp_path):
    options = runtime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = runtime.InferenceSession(model(), options)
    for _ in range(4):
        assert np.array_equal(session.run(["y"], {"x": X})[0], -X)
    events = json.loads(Path(session.end_profiling()).read_text())
    assert sum(each["name"] == "model_run" for each in events) == 4
    assert any(each["cat"] == "Node" and each["args"]["op_name"] for each in events)
    assert session.end_profiling() == "" and np.array_equal(session.run(["y"], {"x": X})[0], -X)


WITHOUT_IT = """
import importlib.machinery, sys
class Hiding(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name == "onnxruntime" else super().find_spec(name, path, target)
    @classmethod
    def find_distributions(cls, *context):
        return (e for e in super().find_distributions(*context) if e.name != "onnxruntime")
sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = Hiding
"""
CLIENT = """
import importlib.metadata, importlib.util, tirjit.onnx
tirjit.onnx.install()
tirjit.onnx.install()
assert importlib.util.find_spec("onnxruntime")
import onnxruntime
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
assert onnxruntime.InferenceSession is InferenceSession is tirjit.onnx.InferenceSession
try:
    InferenceSession("absent.onnx", onnxruntime.SessionOptions())
except InvalidProtobuf:
    print(bool(onnxruntime.__file__))
"""


@pytest.mark.parametrize("before", [WITHOUT_IT, "import onnxruntime"], ids=["absent", "imported"])
def test_installing_takes_the_place_of_onnx_runtime(before, tmp_path):
    assert output_of(before + CLIENT, tmp_path) == str(before != WITHOUT_IT)

"""`tirjit_frontends`, and the built-in front ends that arrive through it."""

import numpy as np
import onnx
import pytest

import tirjit
from support.commands import MATMUL, SCALE, command, write
from support.small_models import WEIGHT, layer, unsqueezer
from tirjit.error import PluginError
from tirjit.onnx import InferenceSession
from tirjit.plugins import FrontendSpec, Model
from tirjit.script import from_source

JIT = """
import tirjit

@tirjit.jit
def scaled(x, /, y, factor=2):
    return (x + y) * factor
"""
X = np.ones((2, 4), "float32")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_compile_takes_a_model_and_its_file():
    onnx.save(layer(), "layer.ONNX", format="protobuf")
    for source in (layer(), "layer.ONNX"):
        y, _ = tirjit.compile(source, "interpreter")["main"](X)
        assert np.array_equal(y.numpy(), X @ WEIGHT)


def test_a_model_is_specialized_to_the_values_that_decide_an_axis():
    with pytest.raises(ValueError, match="the values in `to`\nGive it example inputs"):
        tirjit.compile(unsqueezer())
    x, to = np.ones(6, "float32"), np.array([0, 2])
    for inputs in ([x, to], {"to": to, "x": x}):
        assert tirjit.compile(unsqueezer(), "interpreter", inputs=inputs)["main"](x).shape == (
            1,
            6,
            1,
        )
    with pytest.raises(TypeError, match=r"has 2 input\(s\), not 3"):
        tirjit.compile(unsqueezer(), inputs=[x, to, to])


def test_a_session_takes_another_back_end():
    y, _ = InferenceSession(layer(), target="interpreter").run(None, {"x": X})
    assert np.array_equal(y, X @ WEIGHT)
    with pytest.raises(ValueError, match="no back end builds for the target `acme`"):
        InferenceSession(layer(), target="acme")


def test_compile_takes_a_jit_function_a_script_and_a_schedule():
    tirjit.compile(tirjit.jit(lambda x: x * 3), "interpreter", inputs=[X])(X, out := X.copy())
    assert (out == 3).all()
    schedule = tirjit.tir.Schedule(from_source(SCALE))
    for factor, source in enumerate([write(MATMUL + SCALE), schedule], 5):
        tirjit.compile(source, "interpreter")(X[0], float(factor), out[0])
        assert (out[0] == factor).all()


def test_the_commands_take_a_jit_function():
    file = write(JIT)
    np.save("x.npy", X)
    words = "run", file, "--json", "--target", "interpreter"
    assert command(*words, "-i", "x.npy", "x.npy").json["outputs"][0]["max"] == 4
    assert command(*words, "-i", "x.npy", "-s", "y=0.5", "factor=4").json["outputs"][0]["max"] == 6
    assert command(*words, "--shape", "x=3,1", "y=5").json["outputs"][0]["shape"] == [3, 5]
    assert "Add --shape x=" in command(*words).err
    assert "the input `y` is missing" in command(*words, "-i", "x.npy").err
    assert command("explain", file, "--no-measure", "--shape", "x=3", "y=3").code == 0


def test_a_script_defaults_to_its_last_program_in_the_ir():
    assert "taking `matmul`" in command("lower", write("import tirjit\n" + MATMUL + JIT)).err


def test_an_outside_front_end_goes_before_a_built_in_one(contribute):
    spec = FrontendSpec("acme", lambda path: from_source(SCALE), suffixes=[".onnx"])
    contribute(spec, hook="tirjit_frontends")
    assert "scale" in tirjit.compile("anything.onnx", "interpreter")


def test_what_no_front_end_takes_is_explained(contribute):
    with pytest.raises(TypeError, match="not int\nThe front ends are script, jit, onnx"):
        tirjit.compile(3)
    with pytest.raises(ValueError, match="no front end reads the file 'a.txt'"):
        tirjit.compile("a.txt")
    with pytest.raises(TypeError, match="a list or a dictionary, not ndarray"):
        tirjit.compile(layer(), inputs=X)
    with pytest.raises(TypeError, match="a dot and lower case"):
        FrontendSpec("acme", str, suffixes="txt")
    contribute(FrontendSpec("acme", str, accepts=lambda x: x == 3), hook="tirjit_frontends")
    with pytest.raises(PluginError, match="the front end `acme` gave a str"):
        tirjit.compile(3)


def test_tune_reads_a_models_sizes_from_its_inputs(tmp_path):
    tuning = tirjit.tune(layer(), np.ones((7, 4), "float32"), trials=1, work_dir=tmp_path)
    assert {tuple(each.trials[0].sizes) for each in tuning.kernels} == {(7,)}


def test_a_front_end_that_fails_on_an_object_is_named(contribute):
    contribute(FrontendSpec("acme", str, accepts=lambda x: x == 3), hook="tirjit_frontends")
    with pytest.raises(PluginError, match="the front end `acme` failed on a ndarray"):
        tirjit.compile(X)


def test_tune_finds_the_entry_of_a_model_that_is_not_named_main(tmp_path):
    graph = from_source("""
@R.function
def double(x: R.Tensor(("n",), "float32")):
    return R.add(x, x)
""")
    model = Model(lambda examples: (graph, examples.arguments))
    tuning = tirjit.tune(model, np.ones(7, "float32"), trials=1, work_dir=tmp_path)
    assert [each.trials[0].sizes for each in tuning.kernels] == [[7]]

import numpy as np
import onnx
import pytest

from support.commands import SCALE, command, write
from support.small_models import WEIGHT, layer, model_of, unsqueezer
from tirjit.onnx import InferenceSession
from tirjit.plugins.tuning.records import Records

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def saved(model):
    onnx.save(model, "a model.onnx")
    return "a model.onnx"


def test_run_takes_sizes_shapes_and_files_and_names_the_outputs():
    path = saved(layer())
    for words in (["--size", "batch=5"], ["--shape", "x=5,4"]):
        report = command("run", path, "--json", *words).json
        assert report["sizes"] == {"batch": 5}
        assert [(each["name"], each["shape"]) for each in report["outputs"]] == [
            ("y", [5, 3]),
            ("z", [5, 3]),
        ]
    np.save("x.npy", x := np.ones((2, 4), "float32"))
    assert command("run", path, "-i", "x.npy", "-o", "out.npz").code == 0
    assert np.array_equal(np.load("out.npz")["y"], x @ WEIGHT)


def test_random_integers_serve_as_tokens_and_masks():
    model = model_of(
        """lookup (int64[b, n] ids, int64[b, n] attention_mask) => (float[b, n] y, int64[b, n] m) {
            y = Gather(table, ids)
            m = Identity(attention_mask)
        }""",
        table=np.float32([3, 4]),
    )
    report = command("run", saved(model), "--json").json
    assert report["sizes"] == {"b": 1, "n": 128}
    assert [(each["min"], each["max"]) for each in report["outputs"]] == [(3, 4), (1, 1)]


def test_values_that_decide_an_axis_are_never_made_up():
    path = saved(unsqueezer())
    assert "the values in `to` decide a rank or an axis" in command("lower", path).err
    np.save("to.npy", np.array([0, 2]))
    report = command("run", path, "-i", "to=to.npy", "--random", "--json").json
    assert report["outputs"][0]["shape"] == [1, 6, 1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--size", "n=2"], "no open size `n`; it has `batch`"),
        (["--size", "batch=1.5"], "whole number"),
        (["--shape", "q=2"], "no input `q`"),
        (["--shape", "x=2,5"], "must have the shape ['batch', 4]"),
        (["--shape", "x=2,4", "--size", "batch=3"], "given as 3, but is 2"),
    ],
)
def test_wrong_sizes_are_explained(words, cause):
    outcome = command("run", saved(layer()), *words)
    assert outcome.code == 1 and cause in outcome.err


def test_shapes_are_only_for_models():
    assert "is for ONNX models" in command("run", write(SCALE), "--shape", "A=3").err


def test_lower_and_explain_show_the_passes():
    path = saved(layer())
    assert "R.matmul" in command("lower", path, "--before", "LegalizeOps").out
    report = command("explain", path, "--no-measure", "--json").json
    assert "relax.FuseOps" in [each["name"] for each in report["passes"]] and report["source"]


def test_bench_checks_the_answer_before_it_races(monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr("tirjit.bench.models.best_seconds", lambda *calls, **_: [1.0, 3.0])
    words = "bench", saved(layer()), "--threads", "1", "--size", "batch=8", "--json"
    assert command(*words).json["results"][0]["speedup"] == 3
    run = InferenceSession.run
    monkeypatch.setattr(InferenceSession, "run", lambda *a: [y * 1.01 for y in run(*a)])
    assert "the output `y` differs" in command(*words).err


def test_a_session_finds_the_records_of_a_tuned_model(tmp_path, monkeypatch):
    monkeypatch.setenv("TIRJIT_RECORDS_DIR", str(tmp_path / "records"))
    weight = np.ones((32, 32), "float32")
    path = saved(model_of("f (float[n, 32] x) => (float[n, 32] y) { y = MatMul(x, w) }", w=weight))
    assert command("tune", path, "--size", "n=16", "--trials", "1").code == 0
    asked = []
    monkeypatch.setattr(Records, "best", lambda records, kernel: asked.append(kernel))
    InferenceSession(path)
    # Whether a trial wins is up to chance, but winners are kept under the same key as trials.
    assert asked and all(map(Records.current().trials, asked))

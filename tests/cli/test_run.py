from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from support.commands import GRAPH, MATMUL, SCALE, command, write

A, B, X, W = (
    np.random.default_rng(0).random(shape, np.float32) for shape in [(6, 5), (5, 7), (9, 4), (4, 3)]
)


@pytest.fixture(autouse=True)
def arrays(in_scratch_folder):
    for name, array in {"a": A, "b": B, "v": A[0], "k=1": B, "wide": B.astype("float64")}.items():
        np.save(name, array)
    np.savez("named", B=B, A=A)
    np.savez("in_order", A, B)
    np.savez("graph", x=X, w=W)
    write("1, 2, 3", "text.npy")
    write("", "empty.npy")
    np.save("objects", np.array([None]))


@pytest.mark.parametrize(
    "inputs",
    [
        "a.npy b.npy",
        "B=b.npy A=a.npy",
        "b.npy A=a.npy",
        "a.npy k=1.npy",
        "named.npz",
        "in_order.npz",
    ],
)
def test_a_kernel_runs_on_files(inputs):
    assert command("run", write(MATMUL), "-i", *inputs.split(), "-o", "c.npy").code == 0
    np.testing.assert_allclose(np.load("c.npy"), A @ B, rtol=1e-5)


def test_sizes_come_from_the_arrays_and_scalars_from_the_command():
    report = command("run", write(SCALE), "-i", "v.npy", "-s", "factor=-2", "--json").json
    (output,) = report["outputs"]
    assert report["sizes"] == {"n": 5, "factor": -2}
    assert (output["name"], output["first"]) == ("B", (A[0] * -2).tolist())
    assert output["min"] == A[0].max() * -2


def test_random_inputs_follow_the_seed_and_the_sizes():
    def output(*words):
        return command("run", write(SCALE), "--json", *words).json["outputs"][0]

    assert output() == output() != output("--seed", "1")
    assert output("-s", "n=100")["shape"] == [100]
    assert output("-s", "n=0")["mean"] is None
    assert output("-i", "v.npy", "--random")["shape"] == [5]
    assert output("-s", "n=3", "factor=0")["max"] == 0


def test_values_that_are_not_finite_are_counted():
    np.save("odd", np.array([1, np.nan, np.inf], "float32"))
    words = "run", write(SCALE), "-i", "odd.npy", "-s", "factor=1"
    (output,) = command(*words, "--json").json["outputs"]
    assert (output["nonfinite"], output["max"], output["first"]) == (2, 1, [1, "nan", "inf"])
    assert "1 nan inf" in command(*words).out


def test_a_graph_saves_each_result():
    assert command("run", write(GRAPH), "-i", "graph.npz", "-o", "out.npz").code == 0
    with np.load("out.npz") as saved:
        np.testing.assert_allclose(saved["result_0"], X @ W, rtol=1e-5)
        np.testing.assert_allclose(saved["result_1"], np.exp(X), rtol=1e-5)
    assert "Use a .npz file" in command("run", "program.py", "-o", "out.npy").err
    assert not Path("out.npy").exists()


def test_bfloat16_survives_numpys_files():
    np.save("half", np.array([1, 2], ml_dtypes.bfloat16))
    file = write(SCALE.replace("(n,)", "(n,), 'bfloat16'").replace("* factor", "+ A[v]"))
    report = command("run", file, "-i", "half.npy", "-s", "factor=0", "--json").json
    assert report["outputs"][0]["first"] == [2, 4]


@pytest.mark.parametrize(
    ("program", "words", "message"),
    [
        (MATMUL, "-i a.npy", "the input `B` is missing"),
        (MATMUL, "-i b.npy a.npy", "`A`"),
        (MATMUL, "-i a.npy wide.npy", "float64"),
        (MATMUL, "-i a.npy a.npy a.npy a.npy", "4 arrays are given for 3"),
        (MATMUL, "-i D=a.npy", "no parameter `D`; it has `A`, `B`, `C`"),
        (MATMUL, "-i named.npz A=a.npy", "`A` is given twice"),
        (MATMUL, "-i A=named.npz", "holds 2 arrays"),
        (MATMUL, "-i gone.npy", "gone.npy: No such file"),
        (MATMUL, "-i text.npy", "text.npy is not a .npy"),
        (MATMUL, "-i empty.npy", "empty.npy is not a .npy"),
        (MATMUL, "-i objects.npy", "objects.npy is not a .npy"),
        (MATMUL, "-o nowhere/c.npy", "nowhere/c.npy: No such file"),
        (MATMUL, "--target cuda", "cuda"),
        (SCALE, "-i v.npy", "Add --size factor=NUMBER"),
        (SCALE, "-i v.npy -s n=4", "`n` is given as 4, but is 5"),
        (SCALE, "-s m=4", "no size or scalar `m`"),
        (SCALE, "-s n=-1", "whole number"),
        (SCALE, "-s n=1.5", "whole number"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_wrong_inputs_are_named(program, words, message):
    outcome = command("run", write(program), *words.split())
    assert (outcome.code, outcome.out) == (1, "")
    assert message in outcome.err
    assert "--traceback" not in outcome.err


@pytest.mark.parametrize("words", ["-s n", "-s n=x", "-s n=1e999", "--seed -1", "-o out.txt"])
def test_wrong_usage(words):
    assert command("run", write(SCALE), *words.split()).code == 2

from pathlib import Path

import numpy as np
import pytest

import tirjit
from support.commands import command

STATE = np.zeros(4)
SOURCE = """
import numpy as np, tirjit

@tirjit.jit
def spectrum(x):
    return np.fft.fft(x)

@tirjit.jit
def positive(x):
    return x[x > 0]

@tirjit.jit
def centre(x):
    x -= x.mean()
    return np.abs(x).max()

@tirjit.jit
def mixed(x):
    y = x * x + 1
    print("<noise>")
    return np.sqrt(y) - x
"""


def test_a_report_has_kernels_lines_loops_and_what_python_ran():
    @tirjit.jit(target="interpreter")
    def relax(u, view, log):
        for _ in range(3):
            u[1:] = u[:-1] * 2 + 1
            STATE[:] += view
            log.append(view[1])
        np.random.default_rng(0).shuffle(u)

    u, log = np.ones(8), []
    report = relax.explain(u, u[::2], log=log)
    assert (u == 1).all() and not STATE.any() and not log and not relax.variants
    (kernel,) = report.kernels
    assert kernel.calls == 3 and kernel.seconds > 0 and kernel.loops[0].startswith("for ")
    assert "u[1:] = u[:-1] * 2 + 1" in str(report) and "default_rng" in str(report)
    assert "log.append" in report.handed_back[0].span.text


def test_a_call_that_is_handed_back_adds_nothing_to_a_kernels_time(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    slow = np.frompyfunc(lambda each: clock.insert(0, clock[0] + 1), 1, 1)
    report = tirjit.jit(lambda x: slow(np.sqrt(x * x + 1) - x), target="interpreter").explain(
        np.ones(3)
    )
    assert clock[0] == 3 and [each.seconds for each in report.kernels] == [0]


@pytest.mark.usefixtures("in_scratch_folder")
def test_the_commands_take_numpy_functions():
    Path("model.py").write_text(SOURCE)
    given = "model.py", "--shape", "x=6"
    parts = command("explain", *given, "--json").json["parts"]
    assert [each["lines"][0]["line"] for each in parts["kernels"]] == [19, 21]
    assert [(e["line"], "print" in e["reason"]) for e in parts["handed_back"]] == [(20, True)]
    assert 'print("&lt;noise&gt;")' in Path("model.html").read_text()
    assert "0 kernels, 1 place handed back" in command("explain", *given, "-n", "spectrum").out
    assert "model.py:20" in command("lower", *given).err
    assert "depends on data" in command("run", *given, "-n", "positive").err
    assert "def centre" in command("lower", *given, "-n", "centre").out
    run = command("run", *given, "-n", "centre", "--json", "--target", "interpreter").json
    assert [each["shape"] for each in run["outputs"]] == [[6], []]


def test_compile_gives_the_kernel():
    x, out = np.arange(3.0), np.empty(())
    function = tirjit.jit(lambda x, power: (np.add(x, 1, out=x) ** power).sum())
    built = tirjit.compile(function, "interpreter", inputs=[x, 2])
    built(x, out)
    assert out == 14 and x.tolist() == [1, 2, 3]

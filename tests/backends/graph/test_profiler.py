import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import tirjit
from tirjit import relax
from tirjit.backends.graph import profiler
from tirjit.error import BoundsError, InvalidValueError
from tirjit.onnx import InferenceSession
from tirjit.script import from_source

LAYERS = """
@I.ir_module
class Layers:
    @R.function
    def main(x: R.Tensor(("n", 8), "float32"), w: R.Tensor((8, 8), "float32")):
        with R.dataflow():
            first = R.matmul(x, w)
            active = R.nn.relu(first)
            second = R.matmul(active, w)
            again = R.nn.relu(second)
            R.output(again)
        return again
"""
LOOP = """
@I.ir_module
class Growing:
    @T.prim_func(private=True)
    def pick(A: T.Buffer((4,)), B: T.Buffer((1,)), at: T.int64):
        B[0] = A[at // 100]

    @R.function(pure=False)
    def main(x: R.Tensor((4,), "float32"), turns: R.Prim(value="count")):
        count = T.int64()
        total = R.zeros((1,), "float32")
        for i in range(count):
            picked = R.call_tir(Growing.pick, (x,), R.Tensor((1,), "float32"), R.shape([i]))
            total = total + picked
        seen = R.call_packed("profiled.inner", total, sinfo_args=R.Tensor((1,), "float32"))
        return seen
"""
X, W = np.ones((5, 8), "float32"), np.eye(8, dtype="float32")


def machine(module, target="llvm"):
    module = from_source(module) if isinstance(module, str) else module
    return relax.VirtualMachine(relax.build(module, target), tirjit.cpu(), profile=True)


@pytest.mark.parametrize("is_fused_first", [False, True])
def test_calls_of_one_shared_kernel_keep_their_own_names(is_fused_first):
    module = from_source(LAYERS)
    report = machine(relax.get_pipeline("zero")(module) if is_fused_first else module).profile(
        "main", X, W, repeat=2
    )
    assert [each["Source Names"] for each in report.calls] == [
        ["first", "active"],
        ["second", "again"],
    ]
    (kernel,) = report.by_kernel()
    assert (kernel.count, kernel.shapes) == (2, "float32[5, 8], float32[8, 8], float32[5, 8]")
    assert 0 < kernel.seconds <= report.seconds
    assert sum(each["Percent"].percent for each in report.calls) == pytest.approx(100)


def test_each_form_of_a_report_says_the_same():
    vm = machine(LAYERS)
    vm.set_input("main", X, W)
    report = vm.profile("main")
    assert json.loads(report.json())["calls"] == report.calls
    rows = list(csv.DictReader(io.StringIO(report.csv())))
    assert [float(row["Duration (us)"]) for row in rows] == [
        each["Duration (us)"].microseconds for each in report.calls
    ]
    assert str(report) == report.table() and "first, active, second, again" in str(report)
    assert report.table(aggregate=False).count(report.calls[0]["Name"]) == 2


def test_loops_python_steps_and_failures(monkeypatch):
    monkeypatch.setattr(profiler, "_LOG_ENTRIES", 64)
    inner, runs = machine(LAYERS), []

    def call_inner(total):
        runs.append(inner["main"](X, W))
        return total

    tirjit.register_func("profiled.inner", call_inner, override=True)
    vm, x = machine(LOOP), np.ones(4, "float32")
    report = vm.profile("main", x, 300, warmup=0)
    (picks,) = (row for row in report.rows if "picked" in row.source_names)
    assert picks.count == 300 and "?" in picks.shapes
    last = report.rows[-1]
    assert (last.name, last.count, last.shapes) == ("profiled.inner", 1, "float32[1]")
    assert len(runs) == 1 and not any("matmul" in row.name for row in report.rows)
    with pytest.raises(BoundsError):
        vm.profile("main", x, 401, warmup=0)
    monkeypatch.setattr(profiler._Log, "begin", None)
    assert vm["main"](x, 300).numpy() == 300


def test_a_kernel_alone_and_what_cannot_be_profiled():
    source = "@T.prim_func\ndef main(A: T.Buffer((2,))):\n    A[0] = A[0] + 1"
    vm, a = relax.VirtualMachine(tirjit.build(from_source(source))), np.zeros(2, "float32")
    (row,) = vm.profile("main", a, warmup=2, repeat=3).rows
    assert (row.name, row.count, row.shapes, a[0]) == ("main", 1, "float32[2]", 5)
    with pytest.raises(InvalidValueError, match="`repeat` must be"):
        vm.profile("main", a, repeat=0)
    with pytest.raises(InvalidValueError, match="interpreted"):
        machine(LAYERS, "interpreter").profile("main", X, W)
    old = tirjit.runtime.load_module(Path(__file__).parents[1] / "libraries/graph-1.tirjit")
    with pytest.raises(InvalidValueError, match="format 1"):
        relax.VirtualMachine(old).profile("main", X[:, :4])


def test_an_onnx_model_shows_its_nodes_through_changes_of_layout():
    weights = [numpy_helper.from_array(np.ones((4, 4, 3, 3), "float32"), "w")]
    weights += [numpy_helper.from_array(np.full(4, 2, "float32"), "s")]
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"], "block/conv"),
        helper.make_node("BatchNormalization", ["a", *"ssss"], ["b"], "block/norm"),
        helper.make_node("Relu", ["b"], ["unnamed"]),
        helper.make_node("Conv", ["unnamed", "w"], ["y"], "head"),
    ]
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 4, size, size])
        for name, size in (("x", 8), ("y", 4))
    )
    model = helper.make_model(helper.make_graph(nodes, "model", [x], [y], weights))
    report = InferenceSession(model).profile({"x": np.ones((1, 4, 8, 8), "float32")})
    assert [row.source_names for row in report.rows if "conv" in row.name] == [
        ("block/conv", "block/norm", "unnamed"),
        ("head",),
    ]

import copy
import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import tirjit
from support.processes import output_of
from tirjit import relax
from tirjit.error import BoundsError
from tirjit.onnx import InferenceSession
from tirjit.script import from_source

MODULE = """
@I.ir_module
class Model:
    @T.prim_func
    def pick(A: T.Buffer((4,)), at: T.int64) -> T.float32:
        T.ret(A[at])

    @R.function
    def main(x: R.Tensor((4,), "float32"), w: R.Tensor((4,), "float32")):
        return x * w
"""
X = np.float32([1, 2, 3, 4])
COPIES = pytest.mark.parametrize(
    "copied", [lambda each: pickle.loads(pickle.dumps(each)), copy.deepcopy], ids=["pickle", "deep"]
)
TARGETS = pytest.mark.parametrize("target", ["llvm", "interpreter"])


@COPIES
@TARGETS
def test_kernels(copied, target):
    lib = tirjit.build(from_source(MODULE)["pick"], target=target)
    for kernel in (copied(lib), copied(lib["pick"])):
        assert kernel(X, 2) == 3
        with pytest.raises(BoundsError, match="4"):
            kernel(X, 4)


@COPIES
@TARGETS
def test_executables_machines_and_their_functions(copied, target):
    built = relax.build(from_source(MODULE), target, params={"w": X})
    vm = relax.VirtualMachine(built)
    vm.save_function("main", "saved", X)
    vm.save_function("main", "silent", X, include_return=False)
    vm.set_input("main", x=X)
    other = copied(vm)
    other.invoke_stateful("main")
    results = [copied(built)(X), copied(vm["main"])(X), other["saved"](), other.get_outputs("main")]
    assert all(np.array_equal(each, X * X) for each in results)
    assert other["silent"]() is None and other["pick"](X, 1) == 2
    with pytest.raises(ValueError, match="has not run"):
        vm.get_outputs("main")


def test_weights_sent_out_of_band_do_not_alias_the_buffer():
    buffers, built = [], relax.build(from_source(MODULE), params={"w": X})
    content = pickle.dumps(built, 5, buffer_callback=buffers.append)
    received = [np.array(each.raw()) for each in buffers]
    other = pickle.loads(content, buffers=received)
    received[0][:] = 0
    assert np.array_equal(other(X), X * X)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_session_needs_no_file(is_external, tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [4]) for name in "xy")
    nodes, w = [helper.make_node("Mul", ["x", "w"], ["y"])], numpy_helper.from_array(X, "w")
    model = helper.make_model(helper.make_graph(nodes, "model", [x], [y], [w]))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=is_external, size_threshold=0)
    content = pickle.dumps(InferenceSession(tmp_path / "m.onnx"))
    for file in tmp_path.iterdir():
        file.unlink()
    assert np.array_equal(copy.deepcopy(pickle.loads(content)).run(None, {"x": X})[0], X * X)


def test_jit_functions_of_a_script_reach_another_process(tmp_path):
    pytest.importorskip("cloudpickle")
    script = """
import copy, pickle, subprocess, sys
import cloudpickle, tirjit

BASE = 2

@tirjit.jit
def power(x, times=3, *, more=1):
    return x + more if not times else power(x, times - 1, more=more) * BASE

def plain(x):
    return x + 1

def scaler(factor):
    return tirjit.jit(lambda x: x * factor, checked=True)

assert pickle.loads(pickle.dumps(power)) is power is copy.deepcopy(power)
assert pickle.loads(pickle.dumps(tirjit.jit(plain))).function is plain
child = "import pickle, sys, numpy; functions = pickle.load(sys.stdin.buffer)"
child += "; print(*(each(numpy.ones(1))[0] for each in functions))"
sent = cloudpickle.dumps([power, tirjit.jit(plain), scaler(5)])
subprocess.run([sys.executable, "-c", child], input=sent, check=True)
"""
    assert output_of(script, tmp_path) == "16.0 2.0 5.0"

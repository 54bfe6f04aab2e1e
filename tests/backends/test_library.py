import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import tirjit
from tirjit import relax
from tirjit.backends.graph.runtime import Pool
from tirjit.backends.library import container
from tirjit.error import InvalidValueError
from tirjit.runtime import load_module
from tirjit.script import from_source

KERNELS = """
@I.ir_module
class Kernels:
    @T.prim_func
    def pick(a: T.handle, b: T.handle, at: T.int64, factor: T.float32) -> T.float32:
        T.func_attr({"tir.noalias": True})
        n, step = T.int64(), T.int64()
        A = T.match_buffer(a, (n,), strides=(step,))
        B = T.match_buffer(b, (T.max(n // 2, 1) + 1,))
        B[0] = A[at] * factor
        T.ret(B[0] + 1)

    @T.prim_func
    def bare(p: T.handle("int32"), count: T.int64):
        P = T.decl_buffer((count,), "int32", data=p)
        P[0] = T.call_extern("int32", "library.length", "four", P[0])
"""
GRAPH = """
@I.ir_module
class Model:
    @T.prim_func
    def unused(A: T.Buffer((2,))):
        A[0] = 5.0

    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), w: R.Tensor((4, 40), "float32")):
        n = T.int64()
        y = R.nn.relu(R.matmul(x, w))
        return (y, R.prim_value(T.Select(n > 2, T.sqrt(T.Cast("float32", n)), T.float32(0.1))))
"""
CONTROL = """
@I.ir_module
class Control:
    @T.prim_func(private=True)
    def pick(A: T.Buffer((4,)), B: T.Buffer((1,)), at: T.int64):
        B[0] = A[at]

    @R.function(private=True)
    def twice(x: R.Tensor((1,), "float32")):
        return x + x

    @R.function(pure=False)
    def main(x: R.Tensor((4,), "float32"), turns: R.Prim(value="n"), up: R.Tensor((), "bool")):
        n = T.int64()
        total = R.zeros((1,), "float32")
        for i in range(n):
            picked = R.call_tir(Control.pick, (x,), R.Tensor((1,), "float32"), R.shape([i]))
            total = total + picked
        if up:
            y = Control.twice(total)
        else:
            y = R.negative(total)
        return R.call_packed("library.same", y, sinfo_args=R.Tensor((1,), "float32"))
"""
WEIGHT = np.arange(160, dtype="float32").reshape(4, 40) - 80
FIXTURES = Path(__file__).parent / "libraries"


def built_graph():
    return relax.build(from_source(GRAPH), "llvm", params={"w": WEIGHT})


def reloaded(built, folder):
    built.export_library(folder / "a library.tirjit")
    return load_module(folder / "a library.tirjit")


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except tirjit.error.TirjitError as error:
        return type(error), str(error)


def kernel_outcomes(lib):
    tirjit.register_func("library.length", lambda text, more: len(text) + more, override=True)
    a, b, p = np.arange(8, dtype="float32")[::2], np.zeros(3, "float32"), np.int32([1, 2])
    wrong = [(a, b, 4, 2), (a, b[:2], 0, 2), (a, a[:3], 0, 2), (a, b, 0.5, 2), (a, b)]
    lib["bare"](p, 2)
    results = [lib["pick"](a, b, 3, 2), b[0], p[0]]
    errors = [outcome(lib["pick"], *each) for each in wrong]
    return results, [*errors, outcome(lib["bare"], p, 3)]


def check_graph(lib):
    x = np.ones((4, 4), "float32")
    y, root = relax.VirtualMachine(lib, tirjit.cpu())["main"](x)
    assert np.array_equal(y, np.maximum(x @ WEIGHT, 0)) and root == 2
    assert lib(x[:1])[1] == np.float32(0.1)
    lib["unused"](a := np.zeros(2, "float32"))
    assert a[0] == 5
    with pytest.raises(ValueError, match=r"`x` of `main` must have shape \(4, 4\)"):
        lib(np.ones((4, 5), "float32"))


def test_kernels_keep_their_results_errors_and_source(tmp_path):
    lib = reloaded(built := tirjit.build(from_source(KERNELS)), tmp_path)
    results, errors = kernel_outcomes(lib)
    assert results == [13, 12, 5] and all(isinstance(each, tuple) for each in errors)
    assert (results, errors) == kernel_outcomes(built)
    assert lib.get_source() == built.get_source()
    pick = lib["pick"].njit
    a, b = np.ones(4, "float32"), np.zeros(3, "float32")
    assert numba.njit(lambda a, b: pick(a, b, 0, 2.0))(a, b) == 3


def test_a_graph_outlives_its_file_and_can_be_exported_again(tmp_path):
    lib = reloaded(relax.VirtualMachine(built_graph()), tmp_path)
    (tmp_path / "a library.tirjit").write_bytes(b"")
    check_graph(lib)
    check_graph(reloaded(lib, tmp_path))
    weights = [each for each in lib.graph.constants if isinstance(each, np.ndarray)]
    assert weights and all(each.ctypes.data % 64 == 0 for each in weights)


COMMENTED = """
from tirjit.script import ir as I, relax as R, tir as T

@I.ir_module
class Model:  # secret
    @T.prim_func
    def pick(A: T.Buffer((4,)), K: T.Buffer((1,), "int32"), B: T.Buffer((1,))):  # secret
        "A secret."
        assert K[0] != 3, "three"  # secret
        B[0] = A[  # secret
            K[0]  # secret
        ]

    @R.function(pure=False)
    def main(x: R.Tensor((4,), "float32"), k: R.Tensor(("n",), "int32")):  # secret
        one = R.match_cast(k, R.Tensor((1,), "int32"))  # secret
        R.assert_op(R.const(True), format="never")  # secret
        y = R.call_tir(Model.pick, (x, one), out_sinfo=R.Tensor((1,), "float32"))  # secret
        return y + R.take(x, one)  # secret
"""


def test_a_library_holds_no_folder_and_no_comment(tmp_path):
    (folder := tmp_path / "secret folder").mkdir()
    (folder / "model.py").write_text(COMMENTED)
    model = runpy.run_path(str(folder / "model.py"))["Model"]
    x, three = np.ones(4, "float32"), np.int32([3])
    for program in (model, model["pick"]) * 2:  # The second builds come from the cache.
        built = tirjit.compile(program)
        loaded = reloaded(built, tmp_path)
        content = (tmp_path / "a library.tirjit").read_bytes()
        assert b"secret" not in content and os.fsencode(tmp_path) not in content
    assert outcome(built, x, three, x[:1].copy())[1].startswith(f"{folder}/model.py:9: three")
    message = outcome(loaded, x, three, x[:1].copy())[1]
    assert message.startswith('model.py:9: three\n    assert K[0] != 3, "three"\n')


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_still_loads(version):
    """These files are never written again. A new version gets new ones."""
    check_graph(load_module(FIXTURES / f"graph-{version}.tirjit"))
    results, errors = kernel_outcomes(load_module(FIXTURES / f"kernels-{version}.tirjit"))
    assert results == [13, 12, 5] and errors[0][0] is tirjit.error.BoundsError
    assert "must have shape (3,)" in errors[1][1] and "must hold 12 bytes" in errors[-1][1]


def test_the_intermediates_of_version_1_share_memory_only_within_a_slot():
    def layout(n):
        return [(0, (n,), np.dtype("int8")), (1, (), np.dtype("f4")), (0, (n, 2), np.dtype("f8"))]

    pool = Pool()
    for size in (3, 0, 500):
        arena = pool.take(layout, size)
        first, second, third = arena.views
        assert [(each.shape, each.dtype) for each in arena.views] == [e[1:] for e in layout(size)]
        assert first.ctypes.data == third.ctypes.data and not np.shares_memory(second, third)
        assert pool.take(layout, size) is not arena
        pool.give(arena)
        assert pool.take(layout, size) is arena
        pool.give(arena)
    with pytest.raises(InvalidValueError, match=r"the shape \(-1,\)"):
        pool.take(layout, -1)


def test_the_control_flow_of_version_2_still_runs():
    """The file holds `CONTROL`."""
    tirjit.register_func("library.same", lambda value: value, override=True)
    stored = relax.VirtualMachine(load_module(FIXTURES / "control-2.tirjit"))
    x = np.float32([1, 2, 3, 4])
    for vm in (stored, relax.VirtualMachine(relax.build(from_source(CONTROL)))):
        assert vm["main"](x, 3, np.array(True)).numpy() == 12
        assert vm["main"](x, 4, np.array(False)).numpy() == -10
        assert outcome(vm["main"], x, 5, np.array(True))[0] is tirjit.error.BoundsError
    report = stored.profile("main", x, 3, np.array(True))
    assert [(row.count, row.source_names) for row in report.rows if row.name == "pick"] == [
        (3, ("picked",))
    ]


def test_it_runs_on_another_cpu_with_no_pass_and_no_onnx(tmp_path):
    built_graph().export_library(tmp_path / "model")
    script = """
import sys, numpy, tirjit
sys.modules["onnx"] = sys.modules["islpy"] = sys.modules["tirjit.passes"] = None
print(tirjit.runtime.load_module("model")(numpy.ones((1, 4), "float32"))[0].numpy().sum())
"""
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic"}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert float(printed) == np.maximum(WEIGHT.sum(0), 0).sum()


def test_truncated_damaged_and_newer_files_are_refused(tmp_path):
    whole, path = (FIXTURES / "graph-1.tirjit").read_bytes(), tmp_path / "library"
    places = [*range(48), *range(48, len(whole), 97), len(whole) - 1]
    flipped = (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places)
    for content in (*(whole[:at] for at in places), *flipped, whole + b"\0"):
        path.write_bytes(content)
        with pytest.raises(InvalidValueError, match="cannot load"):
            load_module(path)
    path.write_bytes(whole.replace(b"library 1", b"library 12", 1))
    with pytest.raises(InvalidValueError, match="version 12.*\nUpgrade"):
        load_module(path)
    with pytest.raises(InvalidValueError, match="cannot read"):
        load_module(tmp_path / "missing")


@pytest.mark.parametrize("name", ["graph-1.tirjit", "kernels-1.tirjit"])
def test_a_malformed_manifest_gives_our_error(name, tmp_path):
    with open(FIXTURES / name, "rb") as file:
        manifest, arrays = container.unpack(file)
    parts = [manifest, manifest["kernels"][0], manifest["graph"] or {}]
    refused = 0
    for part, key in [(each, key) for each in parts for key in each]:
        for wrong in (7, [[]], {"x": None}):
            right, part[key] = part[key], wrong
            with open(tmp_path / "library", "wb") as file:
                container.pack(file, json.loads(json.dumps(manifest)), arrays)
            part[key] = right
            refused += isinstance(outcome(load_module, tmp_path / "library"), tuple)
    assert refused > 20


def test_a_failed_export_leaves_the_old_file(tmp_path):
    (path := tmp_path / "library").write_bytes(b"old")
    with pytest.raises(InvalidValueError, match="target='llvm'"):
        tirjit.build(from_source(KERNELS), "interpreter").export_library(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]
    with pytest.raises(InvalidValueError, match="cannot write"):
        built_graph().export_library(path / "below a file")

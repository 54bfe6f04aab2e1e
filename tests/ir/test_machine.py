import numpy as np
import pytest

import tirjit
from tirjit import te
from tirjit.backends.native import host_cpu
from tirjit.error import InvalidValueError
from tirjit.target import Target

PROFILES = ["haswell", "skylake-avx512", "neoverse-n1"]


def matmul(rows=37):
    a, b = te.placeholder((rows, 50), name="a"), te.placeholder((50, 77), name="b")
    k = te.reduce_axis((0, 50), "k")
    c = te.compute((rows, 77), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), "c")
    return te.create_prim_func([a, b, c])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-mcpu=x86-64", (16, 16, False, False, False)),
        ("-mcpu=haswell", (32, 16, True, True, False)),
        ("-mcpu=skylake-avx512", (64, 32, True, True, True)),
        ("-mcpu=neoverse-n1", (16, 32, True, False, False)),
        ("-mtriple=aarch64-linux-gnu", (16, 32, True, False, False)),
        ("-mcpu=x86-64 -mattr=+avx512f", (64, 32, True, True, True)),
        ("-mcpu=skylake-avx512 -mattr=-fma", (32, 16, False, True, False)),
    ],
)
def test_the_options_describe_the_machine(options, expected):
    m = Target(f"llvm {options}").machine
    masks = m.has_masked_moves, m.has_mask_registers
    assert (m.vector_bytes, m.vector_registers, m.has_fma, *masks) == expected


def test_what_is_left_open_is_as_on_this_cpu():
    assert Target().machine == Target("llvm -mcpu=native").machine == host_cpu()
    assert Target("llvm -mcpu=apple-m1").machine.threads == host_cpu().threads
    assert Target("llvm -num-cores=64").machine.threads == 64
    with pytest.warns(UserWarning, match="no description of `-mcpu=z80`") as caught:
        assert Target("llvm -mcpu=z80").machine == host_cpu()
    assert caught[0].filename.endswith("target.py")


@pytest.mark.parametrize("count", ["=0", "=many", "=1.5", ""])
def test_a_bad_number_of_cores_is_refused(count):
    with pytest.raises(InvalidValueError, match="num-cores"):
        Target(f"llvm -num-cores{count}")


def test_the_cores_choose_the_schedule():
    one, many = (tirjit.auto_schedule(matmul(1024), target=f"llvm -num-cores={n}") for n in (1, 64))
    assert one.mod.script() != many.mod.script()
    with Target("llvm -num-cores=64"):
        assert tirjit.auto_schedule(matmul(1024)).mod.script() == many.mod.script()


def test_builds_for_other_cpus_keep_their_schedules_and_run_here(tmp_path):
    rng, sources = np.random.default_rng(0), set()
    a, b = rng.random((37, 50), "float32"), rng.random((50, 77), "float32")
    for name in PROFILES:
        built = tirjit.compile(matmul(), f"llvm -mcpu={name} -num-cores=8")
        built.export_library(tmp_path / name)
        loaded = tirjit.runtime.load_module(tmp_path / name)
        sources.add(loaded.get_source())
        loaded(a, b, c := np.zeros((37, 77), "float32"))
        np.testing.assert_allclose(c, a @ b, rtol=1e-5)
    assert len(sources) == len(PROFILES)  # So the build cache tells the targets apart, too.

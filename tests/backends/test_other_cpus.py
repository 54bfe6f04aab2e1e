"""What needs an instruction that a narrower CPU lacks: half floats, rounding, masks and FMA.

Any test can run for such a CPU: `NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES= pytest tests/backends`.
"""

import os

import pytest

from support.processes import output_of

SCRIPT = """
import numpy as np, tirjit
from tirjit import te
from tirjit.backends.native import host_cpu

@tirjit.jit
def everything(halves, doubles, a, b):
    k = te.reduce_axis((0, a.shape[1]))
    return (
        te.compute(halves.shape, lambda i: halves[i].astype("float32")),
        te.compute(doubles.shape, lambda i: doubles[i].astype("float16")),
        te.compute(a.shape, lambda i, j: te.floor(te.exp(a[i, j]))),
        te.compute((7, 19), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k)),
    )

np.seterr(all="ignore")
halves = np.arange(2**16, dtype="uint16").view("float16")
doubles = halves.astype("float64") * (1 + 2**-11 + 2**-40)  # Through float32, some round twice.
a, b = (np.random.default_rng(0).integers(5, size=s).astype("float32") for s in [(7, 37), (37, 19)])
expected = halves.astype("float32"), doubles.astype("float16"), np.floor(np.exp(a)), a @ b
for ours, theirs in zip(everything(halves, doubles, a, b), expected, strict=True):
    np.testing.assert_array_equal(ours, theirs)
print(host_cpu().vector_bytes, "f16c" in host_cpu().features)
"""


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("cpu", "described"), [("haswell", "32 True"), ("generic", "16 False")])
def test_scheduled_kernels_agree_with_numpy(cpu, described, tmp_path):
    assert output_of(SCRIPT, tmp_path, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES="") == described

"""Matrix products with tirjit and OpenBLAS both held to AVX2, which takes a process of its own."""

import json
import os
import re

import pytest

from support.processes import output_of
from tirjit.bench.cases import CASES

RACE = """
import json, sys
import numpy as np
from threadpoolctl import threadpool_info
import tirjit
from support.timing import best_seconds, threads
from tirjit.backends.native import host_cpu
from tirjit.bench.cases import CASES

(case,) = (each for each in CASES if each.name == sys.argv[1])
a, b = case.arrays().values()
cores = {each["architecture"] for each in threadpool_info() if each["internal_api"] == "openblas"}
assert (host_cpu().vector_bytes, cores) == (32, {"Haswell"}), (host_cpu(), cores)
matmul = tirjit.jit(case.tensors)
np.testing.assert_allclose(matmul(a, b), a @ b, rtol=1e-3, atol=1e-3)
with threads(int(sys.argv[2])):
    print(json.dumps(best_seconds(lambda: matmul(a, b), lambda: a @ b, settling=0.15)))
"""
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "", "OPENBLAS_CORETYPE": "Haswell"}
NAMES = [case.name for case in CASES if re.fullmatch(r"matmul-(\d+-f\d+|[\dx]+)", case.name)]


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names an x86 processor")
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("name", NAMES)
def test_matmul_with_avx2(benchmark, target, tmp_path, name, count):
    output = benchmark.pedantic(output_of, (RACE, tmp_path, name, count), AVX2, rounds=1)
    ours, theirs = json.loads(output)
    benchmark.extra_info.update(tirjit=ours, openblas=theirs)
    target("speed / OpenBLAS's", theirs / ours, at_least=1.0)

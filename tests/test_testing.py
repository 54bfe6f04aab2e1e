"""The helpers of `tirjit.testing`, used as TVM's are."""

import subprocess
import sys

import numpy as np
import pytest

import tirjit as tvm

USER_TESTS = """
import tirjit as tvm
import tirjit.testing

size = tvm.testing.parameter(1, 3)
dtype = tvm.testing.parameter(by_dict={"single": "float32", "double": "float64"})
made = []

@tvm.testing.fixture(cache_return_value=True)
def zeros(size):
    assert size not in made
    made.append(size)
    return [0] * size

@tvm.testing.fixture
def twice(size):
    return 2 * size

def test_each_gets_its_own_copy(size, dtype, zeros, twice):
    assert (zeros, twice) == ([0] * size, 2 * size)
    zeros.append(dtype)

if __name__ == "__main__":
    tvm.testing.main()
"""


def test_a_file_of_parametrized_tests_runs_itself(tmp_path):
    (tmp_path / "test_user.py").write_text(USER_TESTS)
    command = [sys.executable, "test_user.py", "-v"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert "4 passed" in done.stdout and "double" in done.stdout


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_assert_allclose(dtype):
    values = np.array([0, 1, 2], tvm.DataType(dtype).numpy)
    tvm.testing.assert_allclose(tvm.nd.array(values), [1e-8, 1, 2])
    with pytest.raises(AssertionError, match="Mismatched"):
        tvm.testing.assert_allclose(values, [0, 1, 2.1], rtol=1e-2)
    with pytest.raises(AssertionError, match="shapes"):
        tvm.testing.assert_allclose(values, values[None])

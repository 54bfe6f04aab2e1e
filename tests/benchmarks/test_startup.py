"""How long a new process waits for tirjit, beside how long it waits for Numba."""

import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path

import pytest

from support.timing import best_seconds

STARTS = {
    "import tirjit": [sys.executable, "-c", "import tirjit"],
    "tirjit --help": [Path(sysconfig.get_path("scripts"), "tirjit"), "--help"],
}


@pytest.mark.parametrize("name", STARTS)
def test_start_is_faster_than_importing_numba(name, benchmark, target, tmp_path):
    start = partial(subprocess.run, cwd=tmp_path, capture_output=True, check=True)
    ours, numba = (
        partial(start, STARTS[name]),
        partial(start, [sys.executable, "-c", "import numba"]),
    )
    benchmark.pedantic(ours, rounds=5, warmup_rounds=1)
    our_seconds, numba_seconds = best_seconds(ours, numba, turns=10)
    target(f"{name} / import numba", our_seconds / numba_seconds, at_most=1)

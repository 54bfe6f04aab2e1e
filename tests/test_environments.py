"""Unusual users, interpreters and settings."""

import numpy as np
import pytest

import tirjit
from support.processes import output_of
from tirjit.backends.calling import builtins, launcher, results, shortcut
from tirjit.backends.calling.compiled import layouts

HOMELESS = """
import os, pwd, sys

for name in ("HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "TIRJIT_RECORDS_DIR", "TIRJIT_CACHE_DIR"):
    os.environ.pop(name, None)
pwd.getpwuid = {}.__getitem__
os.chdir(sys.argv[1])

import numpy as np, tirjit
from tirjit.plugins.tuning.records import Record, Records

add_one, x = tirjit.jit(lambda x: x + 1.0), np.ones(2, "float32")
print(add_one(x), os.listdir())
try:
    Records.current().add_best(add_one.prim_func(x), Record("", "default", {}, []))
except tirjit.error.TirjitError as error:
    print(error)
"""
DEBUGGED = """
import importlib, pkgutil
import numba, numpy as np, tirjit
from tirjit import te, topi

for module in pkgutil.iter_modules(tirjit.__path__, "tirjit."):
    if module.name != "tirjit.__main__":
        importlib.import_module(module.name)
x = te.placeholder((2,), "float16")
kernel = tirjit.build(te.create_prim_func([x, topi.add(x, 1.0)]))["main"].njit
halves = np.ones((2, 2), "float16")
numba.njit(lambda bits: kernel(bits[0], bits[1]))(halves.view("uint16"))
print(halves[1])
"""


def test_a_user_with_no_home_can_compile(tmp_path):
    printed = output_of(HOMELESS, tmp_path, tmp_path).splitlines()
    assert printed[0] == "[2. 2.] ['script.py']"
    assert printed[1] == "cannot write a tuning record: there is no home folder"


def test_without_docstrings_asserts_and_numbas_jit(tmp_path):
    assert output_of(DEBUGGED, tmp_path, PYTHONOPTIMIZE=2, NUMBA_DISABLE_JIT=1) == "[2. 2.]"


@pytest.mark.parametrize(
    "unknown", [[launcher], [shortcut], [results], [launcher, shortcut, results]]
)
def test_a_fast_path_steps_aside_on_an_unknown_python(unknown, monkeypatch):
    for module in unknown:
        if module is results:
            monkeypatch.setattr(results, "REUSES_MEMORY", False)
        else:
            monkeypatch.setattr(layouts, "layouts_are_known", lambda: False)
            monkeypatch.setattr(module, "compile_method", builtins.compile_method.__wrapped__)
    add_one, x = tirjit.jit(lambda x: x + 1.0), np.ones(2, "float32")
    sums = [add_one(x * count) for count in range(4)]
    assert [each[0] for each in sums] == [1, 2, 3, 4]
    assert add_one(x, out=x) is x and x.tolist() == [2, 2]

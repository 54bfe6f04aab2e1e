import numpy as np
import pytest

import tirjit
from support.callees import reverse, total
from tirjit.backends import timing
from tirjit.script import ir as I, tir as T

either_target = pytest.mark.parametrize("target", ["llvm", "interpreter"])


@I.ir_module
class Nested:
    @T.prim_func(private=True)
    def fill(A: T.Buffer((2,), "int32")):
        for i in range(2):
            A[i] = 7

    @T.prim_func
    def outer(X: T.Buffer((2,), "int32")):
        Nested.fill(X.data)


@either_target
def test_bare_function_has_two_names(target):
    lib, x = tirjit.build(total, target=target), np.array([1.0, 2.0])
    assert isinstance(lib, tirjit.runtime.Module)
    assert lib(x) == lib["total"](x) == lib.mod.get_function("main")(x) == 3
    assert lib.jit()[lib.entry_name] is lib.entry_func
    with pytest.raises(KeyError, match="no function `other`.*`total`"):
        lib["other"]


@either_target
def test_only_public_function_is_the_entry(target):
    module = tirjit.IRModule({"fill": Nested["fill"], "total": total})
    lib, x = tirjit.build(module, target=target), np.zeros(2, "int32")
    lib["fill"](x)
    assert (x.tolist(), lib(np.ones(2))) == ([7, 7], 2)


@either_target
def test_what_a_callee_writes_is_an_output(target):
    x = np.zeros(4, "int32")
    tirjit.build(Nested, target=target)(x[::2])
    assert x.tolist() == [7, 0, 7, 0]


def test_two_public_functions_have_no_entry():
    lib = tirjit.build(tirjit.IRModule({"total": total, "reverse": reverse}), target="interpreter")
    with pytest.raises(KeyError, match="no entry function.*`reverse`"):
        lib()


def test_sources():
    lib = tirjit.build(total)
    compile(lib.get_source(), "kernel", "exec")
    assert "fadd" in lib.get_source("llvm")
    assert "ret" in lib.inspect_source("asm")
    with pytest.raises(ValueError, match="'python', 'llvm' or 'asm'"):
        lib.get_source("cuda")


def test_time_evaluator_lengthens_short_runs(monkeypatch):
    calls = []
    monkeypatch.setattr(timing, "perf_counter", lambda: len(calls) / 1024)
    lib = tirjit.runtime.Module({"main": calls.append})
    result = lib.time_evaluator("main", tirjit.cpu(), number=2, repeat=3)(None)
    assert (len(calls), result.results, result.std) == (7, (1 / 1024,) * 3, 0)
    assert result.mean == result.median == result.min == result.max == 1 / 1024
    assert lib.time_evaluator("main", number=1, min_repeat_ms=50)(None).mean == 1 / 1024
    assert len(calls) > 7 + 50
    with pytest.raises(ValueError, match="at least 1"):
        lib.time_evaluator("main", number=0)

import numpy as np
import pytest

import tirjit
from tirjit import tir
from tirjit.script import tir as T


@T.prim_func
def step(A: T.Buffer((4,), "int32")):
    B = T.alloc_buffer((4,), "int32")
    for i in range(4):
        with T.block("B"):
            vi = T.axis.spatial(4, i)
            Cell = T.match_buffer(A[vi], (), "int32")
            doubled: T.int32 = Cell[()] * 2
            B[vi] = doubled + 1
    for i in T.parallel(4):
        A[i] = B[3 - i]


def twice(function):
    return function.with_body(tir.SeqStmt([function.body, function.body]))


@pytest.mark.parametrize("target", ["interpreter", "llvm"])
def test_a_repeated_body_builds(target):
    x = np.arange(4, dtype="int32")
    tirjit.build(twice(step), target=target)(x)
    assert x.tolist() == [3, 7, 11, 15]


@pytest.mark.parametrize("stage", [0, 2])
def test_a_pass_may_repeat_a_body(stage):
    repeat = tir.transform.prim_func_pass(lambda function, *_: twice(function), opt_level=0)
    x = np.arange(4, dtype="int32")
    with tirjit.transform.PassContext(config={"tir.add_lower_pass": [(stage, repeat)]}):
        tirjit.build(step)(x)
    assert x.tolist() == [3, 7, 11, 15]


def test_a_definition_within_its_own_scope_is_refused():
    loop = step.body.block.body[1]
    nested = step.with_body(loop.replace(body=loop.replace(body=tir.Evaluate(0))))
    with pytest.raises(tirjit.TVMError, match="`i` is defined twice"):
        tirjit.build(nested)

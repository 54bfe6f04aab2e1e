"""A false annotation is an error, whatever the passes make of it."""

import textwrap

import numpy as np
import pytest

import tirjit
from tirjit import relax
from tirjit.ir.relax.declared_types import with_declared_types_checked
from tirjit.script import from_source

VECTOR, FOUR = 'R.Tensor(("n",), "float32")', 'R.Tensor((4,), "float32")'
CALLEES = f"""
@T.prim_func(private=True)
def halves(a: T.handle, b: T.handle):
    n = T.int64()
    A, B = T.match_buffer(a, (n, 200)), T.match_buffer(b, (n, 2, 100))
    for i, j in T.grid(n, 200):
        with T.block("copy"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj // 100, vj % 100] = A[vi, vj]

@R.function(private=True)
def doubled(x: {VECTOR}):
    return R.add(x, x)

@R.function(private=True)
def four(x: {VECTOR}) -> {FOUR}:
    return R.add(x, x)
"""


def module(parameters, body, returns=""):
    main = f"@R.function\ndef main({parameters}){returns}:\n{textwrap.indent(body, '    ')}\n"
    return from_source(f"@I.ir_module\nclass M:{textwrap.indent(CALLEES + main, '    ')}")


def built(mod):
    return relax.VirtualMachine(tirjit.compile(mod), tirjit.cpu())["main"]


@pytest.mark.parametrize(
    "body",
    [
        f"y: {FOUR} = R.add(x, x)\nreturn y",
        f"y: {FOUR} = R.add(x, x)\nreturn R.shape_of(y)",
        f"y: {FOUR} = x\nreturn R.zeros(R.shape_of(y), 'float32')",
        f"y: {FOUR} = R.match_cast(x, R.Tensor(ndim=1))\nreturn R.shape_of(y)",
        f"with R.dataflow():\n    y: {FOUR} = -x\n    z = R.mean(y)\n    R.output(z)\nreturn z",
        f"if R.sum(x) > 0:\n    y: {FOUR} = x + x\nelse:\n    y: {FOUR} = -x\nreturn R.shape_of(y)",
        "return R.shape_of(M.four(x))",
        f"f: R.Callable(({VECTOR},), {FOUR}) = M.doubled\nreturn R.shape_of(f(x))",
    ],
)
def test_a_declared_shape_is_checked(body):
    main = built(module(f"x: {VECTOR}", body))
    main(np.ones(4, "float32"))
    with pytest.raises(ValueError, match=r"must have shape \(4,\), got \(3,\)"):
        main(np.ones(3, "float32"))


def test_the_declared_value_of_a_shape_is_checked():
    body = "k: R.Shape([3]) = R.tensor_to_shape(x)\nreturn R.ones(k, 'float32')"
    main = built(module('x: R.Tensor((1,), "int64")', body))
    assert main(np.array([3])).shape == (3,)
    with pytest.raises(ValueError, match=r"`k` in `main` must have shape \(3,\), got \(5,\)"):
        main(np.array([5]))


def test_a_declared_result_is_checked():
    main = built(module(f"x: {VECTOR}", "return x + x", f" -> {FOUR}"))
    with pytest.raises(ValueError, match=r"`result` in `main` must have shape \(4,\)"):
        main(np.ones(3, "float32"))


def test_a_call_is_checked_against_the_function_that_replaced_its_callee():
    mod = module(f"x: {VECTOR}", "return R.shape_of(M.four(x))")
    mod["four"] = mod["doubled"]
    with pytest.raises(ValueError, match=r"must have shape \(4,\), got \(3,\)"):
        built(mod)(np.ones(3, "float32"))


def test_a_copying_kernel_still_checks_its_arguments():
    call = "R.call_tir(M.halves, (x,), R.Tensor((n, 2, 100), 'float32'))"
    main = built(module('x: R.Tensor((200, "n"), "float32")', f"n = T.int64()\nreturn {call}"))
    assert main(np.ones((200, 200), "float32")).shape == (200, 2, 100)
    with pytest.raises(ValueError, match="argument `A` of `halves`"):
        main(np.ones((200, 3), "float32"))


def test_proven_types_add_no_check():
    mod = module(f"x: {VECTOR}", f"y: R.Tensor(ndim=1) = -x\nz: {VECTOR} = M.doubled(x)\nreturn z")
    assert with_declared_types_checked(mod)["main"] is mod["main"]

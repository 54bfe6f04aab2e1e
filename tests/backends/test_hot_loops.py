"""The assembly of scheduled kernels. A wide CPU that runs a narrower one's code hides its costs."""

import re

import pytest

import tirjit
from support.assembly import SPILL, hottest_loop
from tirjit import te, topi
from tirjit.backends.native import host_cpu

N = te.var("n", "int64")
SLOW = r"\b(call|bl)\w?\s|gather|scatter|maskmov"


def periodic(x):
    return te.compute(x.shape, lambda i, j: x[i, j] + x[i, (j + 1) % 301] + x[(i + 1) % 300, j])


def loop_of(compute, *shapes):
    inputs = [te.placeholder(shape) for shape in shapes]
    kernel = tirjit.compile(te.create_prim_func([*inputs, compute(*inputs)]))
    loop = hottest_loop(kernel.get_source("asm"))
    assert not re.search(f"{SLOW}|{SPILL}", loop), loop
    return loop


@pytest.mark.parametrize("rows", [300, N])
def test_a_product_keeps_half_of_the_registers_for_sums(rows):
    loop = loop_of(topi.matmul, (rows, 200), (200, 256))
    sums = re.findall(r"fmadd|fmla|addps", loop)
    assert len(sums) >= host_cpu().vector_registers // 2, loop


@pytest.mark.parametrize(
    ("compute", "shape"), [(periodic, (300, 301)), (lambda x: topi.sum(x, 1), (100, N))]
)
def test_whole_vectors_need_no_mask(compute, shape):
    assert re.search(r"addps|fadd\s+v", loop_of(compute, shape))

"""The integer dot products: one meaning on every CPU, and one instruction where there is one."""

import itertools
import re

import llvmlite.binding as binding
import numpy as np
import pytest
from llvmlite import ir as llvm

from support.numerics import on_every_cpu, run_operation
from tirjit.backends.numerics import Numerics, register_type
from tirjit.ir.dtype import INT32
from tirjit.ir.interpreter.scalars import intrinsic
from tirjit.ir.tir.dot_products import DOT_PRODUCTS

EXTREMES = np.array([*itertools.product([0, 127, 128, 255], repeat=4)], "uint8")[::5]
WORDS = np.concatenate([EXTREMES, [[0, 128, 0, 128]], np.arange(1, 256, 8).reshape(-1, 4)])
A, B = (each.ravel() for each in np.meshgrid(*[WORDS.astype("uint8").view("int32")] * 2))


def expected(form):
    products = A.view(form.left.numpy).astype("int64") * B.view(form.right.numpy)
    pairs = products.reshape(len(A), -1, 2).sum(2)
    return (pairs.clip(-32768, 32767) if form.saturates else pairs).sum(1).astype("int32")


@on_every_cpu
@pytest.mark.parametrize("name", DOT_PRODUCTS)
def test_they_agree_with_numpy(name, cpu):
    actual = run_operation(name, A, B, lanes=19 if cpu == "host" else 4, cpu=cpu)
    assert (actual == expected(DOT_PRODUCTS[name])).all()


@pytest.mark.parametrize("name", DOT_PRODUCTS)
def test_the_interpreter_agrees_with_numpy(name):
    actual = map(intrinsic(name, INT32), A.tolist(), B.tolist())
    assert list(actual) == expected(DOT_PRODUCTS[name]).tolist()


@pytest.mark.parametrize(
    ("triple", "features", "name", "lanes", "instructions"),
    [
        ("x86_64", "sse2 avx512bw avx512vnni", "dot_u8s8", 16, "vpdpbusd"),
        ("x86_64", "sse2 avx2 avxvnni", "dot_u8s8", 8, "vpdpbusd"),
        ("x86_64", "sse4.1 avx2", "dot_u8s8_saturated", 8, "vpmaddubsw vpmaddwd vpaddd"),
        ("x86_64", "sse2 avx512bw", "dot_s16s16", 16, "vpmaddwd vpaddd"),
        ("x86_64", "sse2", "dot_s16s16", 4, "pmaddwd paddd"),
        ("aarch64", "neon dotprod", "dot_s8s8", 4, "sdot"),
        ("aarch64", "neon dotprod", "dot_u8u8", 4, "udot"),
    ],
)
def test_instructions(triple, features, name, lanes, instructions):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    module, dtype = llvm.Module(), INT32.with_lanes(lanes)
    vector = register_type(dtype)
    function = llvm.Function(module, llvm.FunctionType(vector, [vector] * 3), "f")
    builder = llvm.IRBuilder(function.append_basic_block())
    builder.ret(Numerics(builder, frozenset(features.split())).apply(name, dtype, *function.args))
    machine = binding.Target.from_triple(f"{triple}-linux-gnu").create_target_machine(
        features=",".join(f"+{each}" for each in features.split())
    )
    assembly = machine.emit_assembly(binding.parse_assembly(str(module)))
    found = re.findall(r"^\t(?:\{vex\}\s)?([a-z]\w+)", assembly, re.MULTILINE)
    assert [e for e in found if not re.search("mov|ret|broadcast", e)] == instructions.split()

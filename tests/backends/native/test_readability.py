"""The source of typical kernels has nothing in it that a person would strike out."""

import ast
import re

import pytest

import tirjit
from tirjit import te
from tirjit.backends.native.emit import emit_source
from tirjit.bench.cases import CASES

ROWS, COLUMNS = te.var("n", "int64"), te.var("m", "int64")
KERNELS = {
    "matmul": ("matmul-64-f32", (201, 517), (517, 199)),
    "matrix-vector": ("matmul-64-f32", (2048, 2048), (2048,)),
    "convolution": ("conv-depthwise-f32", (1, 96, 56, 56), (96, 1, 3, 3)),
    "softmax": ("softmax-f32", (1024, 1000)),
    "pooling": ("max-pool-f32", (1, 64, 112, 112)),
    "transpose": ("transpose-f32", (999, 1001)),
    "symbolic matmul": ("matmul-64-f32", (ROWS, COLUMNS), (COLUMNS, 100)),
    "symbolic softmax": ("softmax-f32", (ROWS, COLUMNS)),
}
NOISE = {
    "a cast of an int64 literal": r"int64\(-?\d+\)",
    "a name for a literal or for another name": r"^ +\w+ = (-?\d+|[a-zA-Z]\w*)$",
    "a test of constants": r"\bif -?\d+ \S+ -?\d+:|\b(True|False)\b",
    "an identity": r"[-+] 0(?![.\d])|\* 1(?![.\d])|0\.0 - ",
    "a negated equality": r"not \(\w+ == \w+\)",
}


@pytest.mark.parametrize("name", KERNELS)
def test_source_has_no_noise(name):
    case, *shapes = KERNELS[name]
    (computation,) = (each for each in CASES if each.name == case)
    inputs = [te.placeholder(shape, name=f"x{at}") for at, shape in enumerate(shapes)]
    kernel = te.create_prim_func([*inputs, computation.tensors(*inputs)])
    text = emit_source(tirjit.lower(tirjit.auto_schedule(kernel).mod)["main"], "main").text
    for noise, pattern in NOISE.items():
        assert not re.search(pattern, text, re.MULTILINE), f"{noise} in\n{text}"
    for function in ast.parse(text).body:
        if isinstance(function, ast.FunctionDef):
            names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
            read = {node.id for node in names if isinstance(node.ctx, ast.Load)}
            assert {node.id for node in names} == read, f"a dead assignment in\n{text}"

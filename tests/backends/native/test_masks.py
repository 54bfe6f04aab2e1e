"""Masked loads and stores of every width, with masks that are partly known when compiling."""

import random
import re

import numpy as np
import pytest

import tirjit
from support.native import Compiled
from support.pages import guarded
from tirjit.backends.native import host_cpu
from tirjit.ir import tir

ROWS = 5


def index(value):
    return tir.const(value, "int64")


def masked_copy(dtype, lanes, first, count, run):
    """Copy `count` lanes, from lane `first`, of the rows in `run`. The other lanes are outside."""
    A, B = (tir.decl_buffer((len(run) * count,), dtype, name) for name in "AB")
    whole, row = tir.decl_buffer((ROWS * lanes,), dtype, "whole"), tir.Var("row", "int64")
    lane = tir.Ramp(index(0), 1, lanes)
    mask = tir.Broadcast(tir.And(row >= run.start, row < run.stop), lanes)
    mask = tir.And(mask, lane >= tir.Broadcast(index(first), lanes))
    mask = tir.And(mask, lane < tir.Broadcast(index(first + count), lanes))
    places = [tir.Ramp((row - run.start) * count - first, 1, lanes)]
    loaded = tir.BufferLoad(A, places, mask)
    body = tir.sequence(
        tir.BufferStore(whole, loaded, [tir.Ramp(row * lanes, 1, lanes)]),
        tir.BufferStore(B, loaded, places, mask),
    )
    return tir.PrimFunc([A, B, whole], tir.For(row, 0, ROWS, 0, body))


@pytest.mark.parametrize("seed", range(40))
def test_a_masked_access_touches_only_its_lanes(seed):
    draw = random.Random(seed)
    dtype = draw.choice(["float32", "float32", "float64", "int64", "int32", "float16", "uint8"])
    lanes = draw.choice([16, 16, 32, 64, draw.randint(2, 70)])
    count = draw.randint(1, draw.choice([lanes, max(lanes // 2, 1)]))
    first = draw.choice([0, lanes - count, draw.randint(0, lanes - count)])
    run = range(draw.randint(0, 1), draw.randint(3, ROWS))
    compiled = Compiled(masked_copy(dtype, lanes, first, count, run))

    values = (np.arange(len(run) * count) % 200 + 1).astype(dtype)
    expected = np.zeros((ROWS, lanes), dtype)
    expected[run.start : run.stop, first : first + count] = values.reshape(len(run), count)
    for side in ("start", "end"):
        copy, whole = guarded(np.zeros_like(values), side), np.ones(ROWS * lanes, dtype)
        compiled(guarded(values, side), copy, whole)
        np.testing.assert_array_equal(copy, values)
        np.testing.assert_array_equal(whole.reshape(ROWS, lanes), expected)


@pytest.mark.parametrize(
    ("dtype", "lanes"), [("float32", 24), ("float64", 5), ("float16", 19), ("bool", 40)]
)
def test_a_store_of_the_first_lanes_writes_no_others(dtype, lanes):
    n = tir.Var("n", "int64")
    A, B = tir.decl_buffer((lanes,), dtype, "A"), tir.decl_buffer((n,), dtype, "B")
    lane = tir.Ramp(index(0), 1, lanes)
    store = tir.BufferStore(B, A[lane], [lane], lane < tir.Broadcast(n, lanes))
    built = tirjit.build(tir.PrimFunc([A, B], store))
    assert "lanes_below" not in built.get_source("python")
    values = np.arange(1, lanes + 1).astype(dtype)
    for count in range(1, lanes + 2):
        built(values, copy := guarded(np.zeros(count, dtype), "end"))
        np.testing.assert_array_equal(copy, np.append(values, values[:1] * False)[:count])


@pytest.mark.skipif("avx" not in host_cpu().features, reason="needs masked moves")
@pytest.mark.parametrize("lanes", [3, 21, 64])
def test_llvm_gets_masked_accesses_of_one_register(lanes):
    code = Compiled(masked_copy("float32", lanes, 1, lanes - 2, range(1, 4))).listing("llvm")
    widths = {4 * int(n) for n in re.findall(r"llvm\.masked\.(?:load|store)\.v(\d+)", code)}
    assert widths and widths <= {16, 32, host_cpu().vector_bytes}

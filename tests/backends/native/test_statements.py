"""Every kind of statement and scalar expression, compiled and interpreted."""

import ctypes
import functools
import re

import numpy as np
import pytest

from support.native import C_FUNCTION, Compiled, assert_agrees
from tirjit.backends.native import HEADER_SLOTS
from tirjit.backends.native.emit import emit_source
from tirjit.backends.native.frontend import translate
from tirjit.error import BoundsError, KernelAssertionError, TirjitError, VerificationError
from tirjit.ir import tir
from tirjit.ir.dtype import SCALAR_NAMES
from tirjit.ir.tir.intrinsics import checked_index, if_then_else, ret
from tirjit.ir.type import PointerType
from tirjit.script import tir as T


@pytest.mark.parametrize("size", [0, 1, 37])
def test_loops_branches_and_lets(size):
    @T.prim_func
    def kernel(a: T.handle, b: T.handle, scale: T.float32, flag: T.bool):
        n = T.int32()
        A = T.match_buffer(a, (n,), "float32")
        B = T.match_buffer(b, (n,), "float32")
        for i in T.serial(1, n):
            x = A[i] * scale
            if i % 3 == 0 and A[i - 1] > 0:
                B[i] = x - B[i - 1]
            elif flag or A[i] < 0:
                B[i] = T.if_then_else(i + 1 < n, A[i + 1], T.float32("-inf"))
            else:
                B[i] = T.Select(x > 0, T.exp(x), T.float32(0.1))
        for i in T.vectorized(n):
            with T.attr(0, "note", 1):
                for j in T.unroll(3):
                    for k in range(2, 3):
                        A[i] = A[i] / 2 + T.Cast("float32", j * k)

    for flag in (False, True):
        assert_agrees(kernel, {"n": size, "flag": flag})


def test_while_and_a_local_counter():
    @T.prim_func
    def collatz(A: T.Buffer((1,), "int32"), steps: T.Buffer((20,), "int64")):
        for i in range(20):
            value = T.decl_buffer((1,), "int32")
            value[0] = i + 1
            steps[i] = T.int64(0)
            while value[0] != 1 and value[0] > 0:
                value[0] = T.if_then_else(value[0] % 2 == 0, value[0] // 2, value[0] * 3 + 1)
                steps[i] = steps[i] + T.int64(1)

    assert_agrees(collatz)


@pytest.mark.parametrize("dtype", SCALAR_NAMES)
def test_every_dtype(dtype):
    A, B, C = (tir.decl_buffer((40,), dtype, name) for name in "ABC")
    i, scalar = tir.Var("i"), tir.Var("scalar", dtype)

    def store(index, lanes):
        spread = (lambda x: tir.Broadcast(x, lanes)) if lanes > 1 else (lambda x: x)
        value = tir.Add(tir.Mul(A[index], B[index]), spread(scalar))
        return tir.BufferStore(C, tir.Max(value, spread(tir.const(1, dtype))), [index])

    body = tir.sequence(tir.For(i, 0, 9, 0, store(i, 1)), store(tir.Ramp(9, 1, 31), 31))
    assert_agrees(tir.PrimFunc([A, B, C, scalar], body))


def test_indices_are_exact_and_values_wrap():
    @T.prim_func
    def kernel(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32"), big: T.int32):
        for i in range(8):
            B[(i + big + big) // 4 - big // 2 + i // 2] = (A[i] + big + big) // 4 + T.truncmod(
                -i, 3
            )

    assert_agrees(kernel, {"big": 2**31 - 2**20})


def test_extreme_literals():
    A, U = tir.decl_buffer((2,), "int64"), tir.decl_buffer((1,), "uint64")
    most, least = tir.const(2**63 - 1, "int64"), tir.const(-(2**63), "int64")
    body = tir.sequence(
        tir.BufferStore(A, tir.Mul(most, most), [0]),
        tir.BufferStore(A, tir.Sub(least, most), [1]),
        tir.BufferStore(U, tir.const(2**64 - 1, "uint64"), [0]),
    )
    assert_agrees(tir.PrimFunc([A, U], body))


def test_views_of_one_memory_alias():
    @T.prim_func
    def kernel(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
        bits = T.decl_buffer((8,), "uint32", data=A.data)
        for i in range(8):
            bits[i] = T.bitwise_xor(bits[i], T.uint32(0x80000000))
            B[i] = A[i] + T.reinterpret("float32", bits[i])

    assert_agrees(kernel)


def test_a_handle_that_points_into_a_buffer():
    A = tir.decl_buffer((9,), "int32", "A")
    tail, i, j = tir.decl_buffer((8,), "int32", "tail"), tir.Var("i"), tir.Var("j")
    shifted = tir.For(i, 0, 8, 0, tir.BufferStore(tail, A[i] + 1, [i]))
    once = tir.For(j, 0, 2, tir.ForKind.PARALLEL, tir.IfThenElse(j.equal(0), shifted))
    body = tir.LetStmt(tail.data, T.address_of(A[1]), tir.DeclBuffer(tail, once))
    assert assert_agrees(tir.PrimFunc([A], body)).source.written == {A.data}


def test_only_stored_buffers_are_written():
    @T.prim_func
    def kernel(A: T.Buffer((1,), "float32"), B: T.Buffer((1,), "float32")):
        B[0] = A[0]

    assert [each.name for each in emit_source(kernel, "kernel").written] == ["B"]


@pytest.mark.parametrize("kind", [tir.ForKind.SERIAL, tir.ForKind.PARALLEL])
def test_a_checked_index_reports_its_values(kind):
    table, picks = tir.decl_buffer((5,), "int32"), tir.decl_buffer((64,), "int32")
    i = tir.Var("i")
    value = table[checked_index(picks[i], tir.const(5), "table", 0)]
    gather = Compiled(
        tir.PrimFunc([table, picks], tir.For(i, 0, 64, kind, tir.BufferStore(picks, value, [i])))
    )
    for place, bad in ((0, 5), (63, -2)):
        indices = np.zeros(64, np.int32)
        indices[place] = bad
        with pytest.raises(BoundsError, match=f"index {bad} .* `table`, whose extent is 5"):
            gather(np.zeros(5, np.int32), indices)


def test_an_untaken_choice_is_not_checked():
    A, n = tir.decl_buffer((5,), "int32"), tir.Var("n")
    element = A[checked_index(n, tir.const(5), "A", 0)]
    value = if_then_else(n < 5, element, 7) + tir.Cast("int32", tir.Or(n >= 5, element > 0))
    assert_agrees(tir.PrimFunc([A, n], tir.BufferStore(A, value, [0])), {"n": 99})


def test_an_assertion_stops_the_kernel():
    @T.prim_func
    def kernel(A: T.Buffer((2,), "int32")):
        assert A[0] > 0, "not {positive}\n'''"
        A[1] = 1

    array = np.zeros(2, np.int32)
    with pytest.raises(KernelAssertionError, match="not {positive}"):
        Compiled(kernel)(array)
    assert array[1] == 0
    assert_agrees(kernel, arguments=[np.array([1, 0], np.int32)])


def test_externs_take_and_give_slots():
    @T.prim_func
    def kernel(A: T.Buffer((4,), "float32")):
        A[0] = A[1] + T.call_extern("float32", "swap", T.address_of(A[1]), T.float32(2.5), -3)

    @C_FUNCTION
    def swap(slots):
        cell = ctypes.c_float.from_address(slots[HEADER_SLOTS])
        slots[0], cell.value = slots[HEADER_SLOTS + 1], slots[HEADER_SLOTS + 2]
        return 0

    array, compiled = np.ones(4, np.float32), Compiled(kernel, swap=swap)
    compiled(array)
    assert array.tolist() == [3.5, -3, 1, 1]
    pointer, real, integer = compiled.source.extern_signatures[0].arguments
    assert isinstance(pointer, PointerType)
    assert (pointer.element_type.dtype, real.dtype, integer.dtype) == (
        "float32",
        "float32",
        "int32",
    )
    with pytest.raises(TirjitError, match="`swap` failed with the status -4"):
        Compiled(kernel, swap=C_FUNCTION(lambda slots: -4))(array)


def test_more_loops_than_python_nests_and_a_return_from_within():
    A = tir.decl_buffer((1,), "int32")
    body = tir.sequence(
        tir.BufferStore(A, A[0] + 1, [0]), tir.IfThenElse(A[0] > 9, tir.Evaluate(ret(-A[0])))
    )
    for _ in range(45):
        body = tir.For(tir.Var("i"), 0, 2, 0, body)
    array = np.zeros(1, np.int32)
    assert Compiled(tir.PrimFunc([A], body))(array) == -10
    assert array[0] == 10


def test_more_branches_parentheses_and_arguments_than_python_allows():
    inputs = [tir.decl_buffer((1,), "int32", "x") for _ in range(110)]
    out, i = tir.decl_buffer((111,), "int32"), tir.Var("i")
    choice = functools.reduce(lambda total, _: (total - i) * 3, range(210), i)
    for position, buffer in enumerate(inputs):
        choice = if_then_else(i.equal(position), buffer[0], choice)
    body = tir.For(i, 0, 111, tir.ForKind.PARALLEL, tir.BufferStore(out, choice, [i]))
    assert_agrees(tir.PrimFunc([*inputs, out], body))


def test_names_cannot_break_the_source():
    names = ["for", "load", "slots", "a b\n'", "π", "", "1", "range", "__debug__", "t", "t", "t_1"]
    buffers = [tir.decl_buffer((1,), "int32", name) for name in names]
    total = sum(buffer[0] for buffer in buffers)
    function = tir.PrimFunc(buffers, tir.BufferStore(buffers[0], total, [0]))
    assert_agrees(function)
    compile(emit_source(function, '"""\nimport os').text, "<kernel>", "exec")


def test_what_is_not_lowered_is_refused():
    A = tir.decl_buffer((2, 2), "int32", "A")
    with pytest.raises(VerificationError, match="`A` reached the back end"):
        emit_source(tir.PrimFunc([A], tir.BufferStore(A, 0, [0, 0])), "main")


@pytest.mark.parametrize("terms", [1, 60])
def test_advice_reaches_a_loop_however_long_its_bytecode(terms):
    value = " + ".join(f"slots[i + {term}]" for term in range(terms))
    text = (
        "from tirjit.backends.native.language import unrolled\n"
        "def kernel(slots):\n"
        "    for i in unrolled(13):\n"
        f"        slots[i] = {value}\n"
        "    return 0\n"
    )
    source = translate(text, ["kernel"], frozenset())
    (latch,) = re.findall(r'^"?([\w.]+\.latch)"?:', source, re.MULTILINE)
    assert f'br label %"{latch}"' in source

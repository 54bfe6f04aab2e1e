"""A view must fit its memory, by whatever way the kernel came by the pointer."""

import numba
import numpy as np
import pytest

import tirjit
from tirjit.script import from_source

KERNEL = """
@T.prim_func
def fill(p: {parameter}, other: T.Buffer((1,), "float32"), N: T.Buffer((2,), "int32")):
    {whole}
    n = N[0]
    {pointer}
    N[1] = 0
    A = T.decl_buffer((n,), "float32", data={data}, elem_offset={offset})
    for i in range(n):
        A[i] = 7.0
"""
MEMORY = {
    "buffer": ('T.Buffer((4,), "float32")', "P = p"),
    "typed handle": ('T.handle("float32")', 'P = T.decl_buffer((4,), "float32", data=p)'),
    "untyped handle": ("T.handle", 'P = T.decl_buffer((4,), "float32", data=p)'),
}
WAYS = {  # Each view starts at the second element.
    "offset": ("start = N[1]", "P.data", "start"),
    "address": ('q: T.handle("float32") = T.address_of(P[N[1]])', "q", 0),
    "access_ptr": ('q: T.handle("float32") = P.access_ptr("w", offset=1)', "q", 0),
    "choice": (
        'q: T.handle("float32") = T.if_then_else(N[1] > 0, T.address_of(P[1]), other.data)',
        "q",
        0,
    ),
}


def kernel(memory, way):
    (parameter, whole), (pointer, data, offset) = MEMORY[memory], WAYS[way]
    return from_source(KERNEL.format(**locals()))


def check(fill):
    memory, other = np.zeros(8, "float32"), np.zeros(1, "float32")
    with pytest.raises(IndexError, match="out of bounds"):
        fill(memory[2:6], other, np.int32([4, 1]))
    assert not memory[:2].any() and not memory[6:].any()
    fill(memory[2:6], other, np.int32([3, 1]))
    assert memory.tolist() == [0, 0, 0, 7, 7, 7, 0, 0]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("memory", MEMORY)
def test_a_view_that_leaves_its_memory_is_an_error(memory, way):
    check(tirjit.build(kernel(memory, way)))
    lowered = from_source(tirjit.lower(kernel(memory, way)).script())
    check(tirjit.build(lowered, "interpreter"))
    check(tirjit.build(lowered))


def test_a_view_cannot_start_before_its_array():
    memory = np.zeros(8, "float32")
    with pytest.raises(IndexError, match="index -1 .* `p`"):
        tirjit.build(kernel("typed handle", "offset"))(memory[2:6], memory[7:], np.int32([2, -1]))
    assert not memory.any()


def test_the_check_holds_in_a_library_and_from_njit(tmp_path):
    tirjit.build(kernel("typed handle", "offset")).export_library(tmp_path / "fill")
    check(loaded := tirjit.runtime.load_module(tmp_path / "fill"))
    fill = loaded["fill"].njit
    check(numba.njit(lambda p, other, n: fill(p, other, n)))


def test_a_view_on_a_window_is_checked():
    fill = from_source("""
@T.prim_func
def fill(P: T.Buffer((4,), "float32"), other: T.Buffer((1,), "float32"), N: T.Buffer(2, "int32")):
    with T.block("window"):
        W = T.match_buffer(P[1:3], (2,), "float32", offset_factor=1)
        n = N[0]
        A = T.decl_buffer((n,), "float32", data=W.data, elem_offset=W.elem_offset)
        for i in range(n):
            A[i] = 7.0
""")
    check(tirjit.build(fill))


def test_a_stride_from_data_may_be_negative():
    fill = tirjit.build(
        from_source("""
@T.prim_func
def fill(P: T.Buffer((4,), "float32"), N: T.Buffer((2,), "int32")):
    first, step = N[0], N[1]
    A = T.decl_buffer((3,), "float32", data=P.data, elem_offset=first, strides=(step,))
    for i in range(3):
        A[i] = i + 1
""")
    )
    memory = np.zeros(8, "float32")
    for first, step in [(0, -1), (1, -1), (4, -1), (2, 1)]:
        with pytest.raises(IndexError, match="out of bounds"):
            fill(memory[2:6], np.int32([first, step]))
    fill(memory[2:6], np.int32([3, -1]))
    assert memory.tolist() == [0, 0, 0, 3, 2, 1, 0, 0]


@pytest.mark.parametrize(
    ("view", "n", "m"),
    [
        ("(n, m)", (2**64 + 2) // 6, 6),
        ("(n, m)", 2**32, 2**32),
        ("(n, 6)", (2**64 + 2) // 6, 6),
        ("(n, 1), strides=(m, 1)", 2**62 + 1, 4),
        ("(n, 1), strides=(-m, 1)", 2**62 + 1, 4),
    ],
)
def test_a_view_whose_size_wraps_does_not_fit(view, n, m):
    fill = from_source(f"""
@T.prim_func
def fill(p: T.handle("float32"), N: T.Buffer((2,), "int64")):
    n, m = N[0], N[1]
    A = T.decl_buffer({view}, dtype="float32", data=p)
    if n > 1 and m > 0:
        A[1, 0] = 7.0
""")
    memory = np.zeros(16, "float32")
    with pytest.raises(IndexError, match="out of bounds .* `p`"):
        tirjit.build(fill)(memory[4:6], np.int64([n, m]))
    assert not memory.any()


@pytest.mark.parametrize(("n", "m"), [(2**32, 2**32), ((2**64 + 2) // 6, 6)])
def test_an_allocation_whose_size_wraps_is_refused(n, m):
    fill = from_source("""
@T.prim_func
def fill(B: T.Buffer((1,), "float32"), N: T.Buffer((2,), "int64")):
    n, m = N[0], N[1]
    A = T.decl_buffer((n, m), "float32")
    A[0, 0] = 7.0
    B[0] = A[0, 0]
""")
    with pytest.raises(MemoryError, match="cannot allocate"):
        tirjit.build(fill)(np.zeros(1, "float32"), np.int64([n, m]))

"""Vector accesses and masks, and the machine code of a matrix product's inner loop."""

import re

import numpy as np
import pytest

from support.assembly import loops_with
from support.native import Compiled, assert_agrees
from support.pages import guarded
from tirjit.backends.native import host_cpu
from tirjit.ir import tir
from tirjit.script import tir as T


def index(value):
    return tir.const(value, "int64")


@pytest.mark.parametrize("lanes", [7, 16])
@pytest.mark.parametrize("stride", [-3, -1, 0, 1, 2, 3, 4, 9])
def test_strided_accesses_touch_only_their_lanes(stride, lanes):
    count = abs(stride) * (lanes - 1) + 1
    A, B = tir.decl_buffer((count,), "float32", "A"), tir.decl_buffer((3 * lanes,), "float32", "B")
    first = count - 1 if stride < 0 else 0
    whole = tir.Ramp(index(first), stride, lanes)
    beyond = tir.Ramp(index(first + 2 * stride), stride, lanes)
    mask = tir.Ramp(index(2), 1, lanes) < tir.Broadcast(index(lanes), lanes)
    parts = [tir.Ramp(part * lanes, 1, lanes) for part in range(3)]
    body = tir.sequence(
        tir.BufferStore(B, A[whole], [parts[0]]),
        tir.BufferStore(B, tir.BufferLoad(A, [beyond], mask), [parts[1]]),
        tir.BufferStore(A, B[parts[2]], [whole]),
        tir.BufferStore(A, B[parts[0]], [beyond], mask),
    )
    compiled = assert_agrees(tir.PrimFunc([A, B], body))
    for side in ("start", "end"):
        compiled(guarded(np.zeros(count, np.float32), side), np.zeros(3 * lanes, np.float32))


@pytest.mark.parametrize("lanes", [5, 64])
def test_masks_from_ramps(lanes):
    kinds = [(kind, step) for kind in (tir.LT, tir.LE, tir.GT, tir.GE) for step in (1, 3, -2)]
    out, i = tir.decl_buffer((len(kinds) * 40 * lanes,), "bool"), tir.Var("i", "int64")
    limit = tir.Broadcast(i * 7 - 130, lanes)
    stores = [
        tir.BufferStore(
            out,
            kind(tir.Ramp(index(3), step, lanes), limit),
            [tir.Ramp((i + 40 * number) * lanes, 1, lanes)],
        )
        for number, (kind, step) in enumerate(kinds)
    ]
    compiled = assert_agrees(tir.PrimFunc([out], tir.For(i, 0, 40, 0, tir.sequence(*stores))))
    assert "ramp(" not in compiled.source.text


def test_gather_scatter_shuffle_and_scalar_masks():
    A, B = tir.decl_buffer((16,), "int16", "A"), tir.decl_buffer((40,), "int16", "B")
    first, second = tir.Ramp(0, 1, 8), tir.Ramp(8, 1, 8)
    places = tir.Cast("int32x8", A[first]) % 5
    mixed = tir.Shuffle([A[first], A[15], A[tir.Ramp(9, 1, 3)]], [11, 8, 0, 3, 3, 9, 7, 8])
    body = tir.sequence(
        tir.BufferStore(B, A[places], [second]),
        tir.BufferStore(B, A[second], [places], A[second] > 0),
        tir.BufferStore(B, mixed, [second + 8]),
        tir.BufferStore(B, tir.Shuffle([A[second]], [2]), [30]),
        tir.BufferStore(B, tir.BufferLoad(A, [10**9], A[0] > A[0]), [31]),
        tir.BufferStore(B, A[0], [10**9], A[0] > A[0]),
        tir.BufferStore(
            B, tir.Shuffle([A[k % 16] for k in range(40)], range(32, 40)), [first + 32]
        ),
    )
    assert_agrees(tir.PrimFunc([A, B], body))


def test_masks_on_a_local_buffer_keep_their_meaning():
    A, B = tir.decl_buffer((16,), "int32", "A"), tir.decl_buffer((32,), "int32", "B")
    tile, lanes = tir.decl_buffer((8,), "int32", "tile"), tir.Ramp(index(0), 1, 8)
    few, most = (lanes < tir.Broadcast(index(count), 8) for count in (3, 6))
    masked = tir.BufferLoad(tile, [lanes], few)
    body = tir.sequence(
        tir.BufferStore(tile, A[lanes] % 100 + 100, [lanes]),
        tir.BufferStore(tile, masked % 16, [lanes], few),
        tir.BufferStore(tile, A[masked] % 16, [lanes], few),
        tir.BufferStore(B, masked, [lanes], most),
        tir.BufferStore(B, tir.Shuffle([masked], reversed(range(8))), [lanes + 8], few),
        tir.BufferStore(tile, A[lanes + 8], [lanes + 5], few),
        tir.BufferStore(B, tile[lanes], [lanes + 16]),
    )
    body = tir.Allocate(tile.data, "int32", [8], True, tir.DeclBuffer(tile, body))
    assert_agrees(tir.PrimFunc([A, B], body))


def test_buffers_of_vectors():
    A = tir.decl_buffer((32,), "float32", "A")
    quads = tir.decl_buffer((8,), "float32x4", "quads", data=A.data)
    body = tir.sequence(
        tir.BufferStore(quads, quads[1] + quads[2], [0]),
        tir.BufferStore(quads, quads[tir.Ramp(0, 3, 2)], [tir.Ramp(6, 1, 2)]),
    )
    assert_agrees(tir.PrimFunc([A], tir.DeclBuffer(quads, body)))


def matmul(M, N, K, width, is_guarded):
    """The reference schedule, lowered by hand. Guarded, it has a mask and a test at each access."""

    def lanes(base):
        return tir.Ramp(base, 1, width)

    def mask(j):
        return lanes(j * width) < tir.Broadcast(index(N), width) if is_guarded else None

    @T.prim_func
    def kernel(
        A: T.Buffer((M * K,), "float32"),
        B: T.Buffer((K * N,), "float32"),
        C: T.Buffer((M * N,), "float32"),
    ):
        for j in T.parallel(T.int64(-(-N // width))):
            panel = T.decl_buffer((K * width,), "float32")
            for k in range(T.int64(K)):
                row = B.vload([lanes(k * N + j * width)], predicate=mask(j))
                panel.vstore([lanes(k * width)], row, predicate=mask(j))
            for i in range(T.int64(-(-M // 6))):
                tile = T.decl_buffer((6 * width,), "float32")
                for r in T.unroll(T.int64(6)):
                    if i * 6 + r < M:
                        zero = T.broadcast(T.float32(0), width)
                        tile.vstore([lanes(r * width)], zero, predicate=mask(j))
                for k in range(T.int64(K)):
                    for r in T.unroll(T.int64(6)):
                        if i * 6 + r < M:
                            tile.vstore(
                                [lanes(r * width)],
                                tile.vload([lanes(r * width)], predicate=mask(j))
                                + T.broadcast(A[(i * 6 + r) * K + k], width)
                                * panel.vload([lanes(k * width)], predicate=mask(j)),
                                predicate=mask(j),
                            )
                for r in range(T.int64(6)):
                    if i * 6 + r < M:
                        done = tile.vload([lanes(r * width)], predicate=mask(j))
                        C.vstore([lanes((i * 6 + r) * N + j * width)], done, predicate=mask(j))

    return kernel


@pytest.mark.parametrize(
    ("M", "N", "is_guarded"), [(24, 256, False), (23, 256, False), (23, 201, True), (20, 201, True)]
)
def test_accumulators_stay_in_registers(M, N, is_guarded):
    cpu, K = host_cpu(), 300
    vectors = 4 if cpu.vector_bytes == 64 else 2
    compiled = Compiled(matmul(M, N, K, vectors * cpu.vector_bytes // 4, is_guarded))
    random = np.random.default_rng(0)
    a, b, c = (random.random(size, np.float32) for size in (M * K, K * N, M * N))
    compiled(a, b, c)
    np.testing.assert_allclose(c.reshape(M, N), a.reshape(M, K) @ b.reshape(K, N), rtol=1e-5)

    if "avx512f" not in cpu.features:
        pytest.skip("the instructions below are those of AVX-512")
    loops = loops_with("vfmadd", compiled.listing("asm"))
    loop = next(each for each in loops if len(re.findall(r"vfmadd.*zmm", each)) >= 6 * vectors)
    assert not re.search(r"call|%[xyz]mm\d+, \S*\(", loop), loop
    assert len(re.findall(r"vmov.ps\s+\S*\(", loop)) <= vectors, loop


@pytest.mark.parametrize("width", [3, 7, 24])
def test_a_guarded_tile_of_any_width(width):
    assert_agrees(matmul(8, 2 * width - 1, 3, width, True))


def test_a_scalar_loop_is_vectorized_with_no_overlap_test():
    @T.prim_func
    def kernel(a: T.handle, b: T.handle):
        n = T.int64()
        A = T.match_buffer(a, (n,), "float32")
        B = T.match_buffer(b, (n,), "float32")
        for i in T.parallel(n):
            B[i] = A[i] * 2 + 1

    code = assert_agrees(kernel, {"n": 1001}).listing("llvm")
    assert f"<{host_cpu().vector_bytes // 4} x float>" in code
    assert "memcheck" not in code

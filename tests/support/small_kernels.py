"""Small kernels for the tests of the schedule's state, loops and traces."""

from tirjit.script import tir as T


@T.prim_func
def two_stages(A: T.Buffer((12, 10), "float32"), C: T.Buffer((12, 10), "float32")):
    B = T.alloc_buffer((12, 10), "float32")
    for i, j in T.grid(12, 10):
        with T.block("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi, vj] * 2.0
    for i, j in T.grid(12, 10):
        with T.block("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = B[vi, vj] + 1.0


@T.prim_func
def symbolic_stages(a: T.handle, c: T.handle):
    n, m = T.int32(), T.int32()
    A = T.match_buffer(a, (n, m))
    C = T.match_buffer(c, (n, m))
    B = T.alloc_buffer((n, m))
    for i, j in T.grid(n, m):
        with T.block("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi, vj] * 2.0
    for i, j in T.grid(n, m):
        with T.block("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = B[vi, vj] + 1.0


@T.prim_func
def matmul(A: T.Buffer((6, 5)), B: T.Buffer((5, 4)), C: T.Buffer((6, 4))):
    for i, j, k in T.grid(6, 4, 5):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = 0.0
            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]


@T.prim_func
def nested(A: T.Buffer((12, 6)), C: T.Buffer((12, 6))):
    for io in range(3):
        with T.block("outer"):
            vo = T.axis.spatial(3, io)
            for ii, j in T.grid(4, 6):
                with T.block("inner"):
                    vi = T.axis.spatial(12, vo * 4 + ii)
                    vj = T.axis.spatial(6, j)
                    C[vi, vj] = C[vi, vj] + A[vi, vj]

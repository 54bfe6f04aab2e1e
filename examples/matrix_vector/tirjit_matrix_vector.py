"""Put intrinsics in the place of `C[ramp] = C[ramp] + broadcast(A[k]) * B[ramp]`."""

import tirjit
from tirjit.plugins import IntrinsicSpec, PassSpec, Phase
from tirjit.script import tir as T
from tirjit.tir import pattern as P

A, B, C = P.buffers("A B C")
i, j, k = P.wildcards("i j k")
factor, row, total = A[k], B[P.ramp(j)], C[P.ramp(i)]
UPDATE = P.store(total, total + P.broadcast(factor) * row)
PRODUCT = P.loop(P.wildcard(), P.wildcard(), UPDATE)


def as_gemv(found):
    operands = found[factor], found[row], found[total]
    return P.call_intrinsic("example.gemv", *operands, over=found.node, otherwise=found.node)


def as_axpy(found):
    name = f"tirjit.axpy.{found[C].dtype}"
    if tirjit.tir.TensorIntrin.get(name, allow_missing=True) is None:
        return None
    return P.call_intrinsic(name, found[factor], found[row], found[total], otherwise=found.node)


@tirjit.tir.transform.prim_func_pass(opt_level=0)
def recognize(function, module, context):
    return UPDATE.rewrite(PRODUCT.rewrite(function, as_gemv), as_axpy)


@T.prim_func
def gemv(x: T.handle, m: T.handle, y: T.handle):
    rows, columns = T.int64(), T.int64()
    X = T.match_buffer(x, (rows,), "float32")
    M = T.match_buffer(m, (rows, columns), "float32")
    Y = T.match_buffer(y, (columns,), "float32")
    for r, c in T.grid(rows, columns):
        Y[c] = Y[c] + X[r] * M[r, c]


@T.prim_func
def gemv_by_pairs(x: T.handle, m: T.handle, y: T.handle):
    rows, columns = T.int64(), T.int64()
    X = T.match_buffer(x, (rows,), "float32")
    M = T.match_buffer(m, (rows, columns), "float32")
    Y = T.match_buffer(y, (columns,), "float32")
    # Two rows are summed apart from the total, which halves the chain of dependent additions.
    for r in range(rows // 2):
        for c in T.vectorized(columns):
            Y[c] = Y[c] + (X[2 * r] * M[2 * r, c] + X[2 * r + 1] * M[2 * r + 1, c])
    if rows % 2 == 1:
        for c in T.vectorized(columns):
            Y[c] = Y[c] + X[rows - 1] * M[rows - 1, c]


@tirjit.hookimpl
def tirjit_passes():
    return [PassSpec("example.MatrixVector", recognize, phase=Phase.LOOPS)]


@tirjit.hookimpl
def tirjit_intrinsics():
    return [IntrinsicSpec("example.gemv", gemv, gemv_by_pairs)]

"""Small kernels of several blocks, written a line to a block."""

from support.running import assert_same_results
from tirjit.ir.verifier import verify
from tirjit.script import from_source

__all__ = ["PIPELINES", "assert_same_answer", "pipeline"]

SIZES = {"m": 5, "n": 7, "p": 3}


def assert_same_answer(function, schedule, **sizes):
    """Verify the scheduled function, and compare it with the original at some sizes."""
    verify(schedule.mod)
    used = {str(size) for buffer in function.buffer_map.values() for size in buffer.shape}
    chosen = {name: size for name, size in {**SIZES, **sizes}.items() if name in used}
    assert_same_results(function, schedule, chosen)


def pipeline(parameters, temporaries, *blocks, dtype="float32"):
    """Parse buffers such as `"A:4,n B:4"`, and blocks such as `"C | i:4 k:n | init | body"`.

    An iterator whose name starts with `k` is labelled as a reduction. The init may be left out,
    and `where condition`, over the loops `i_`, `k_`, may follow the iterators.
    """

    def shapes(text):
        return [each.split(":") for each in text.split()]

    names = ", ".join(f"{name.lower()}_: T.handle" for name, _ in shapes(parameters))
    lines = ["m, n, p = T.int32(), T.int32(), T.int32()"]
    for name, shape in shapes(parameters):
        lines.append(f"{name} = T.match_buffer({name.lower()}_, ({shape},), '{dtype}')")
    lines += [
        f"{name} = T.alloc_buffer(({shape},), '{dtype}')" for name, shape in shapes(temporaries)
    ]
    for block in blocks:
        name, header, *init, body = (part.strip() for part in block.split("|"))
        axes, _, predicate = header.partition(" where ")
        loops, extents = zip(*shapes(axes), strict=True)
        lines.append(f"for {'_, '.join(loops)}_ in T.grid({', '.join(extents)}):")
        lines.append(f"    with T.block('{name}'):")
        inside = [
            f"{var} = T.axis.{'reduce' if var[0] == 'k' else 'spatial'}({extent}, {var}_)"
            for var, extent in shapes(axes)
        ]
        inside += [f"T.where({predicate})"] if predicate else []
        inside += ["with T.init():", f"    {init[0]}"] if init else []
        lines += [f"        {line}" for line in (*inside, *body.split("; "))]
    return from_source(f"@T.prim_func\ndef main({names}):\n    " + "\n    ".join(lines))


# fmt: off
PIPELINES = {
    "matmul": ("A:5,6 B:6,7 D:5,7", "C:5,7",
        "C | i:5 j:7 k:6 | C[i, j] = 0.0 | C[i, j] = C[i, j] + A[i, k] * B[k, j]",
        "D | i:5 j:7 | D[i, j] = T.max(C[i, j], 0.0)"),
    "symbolic": ("A:m,p B:p,n D:m,n", "C:m,n",
        "C | i:m j:n k:p | C[i, j] = 0.0 | C[i, j] = C[i, j] + A[i, k] * B[k, j]",
        "D | i:m j:n | D[i, j] = D[i, j] + C[i, j]"),
    "blur": ("A:8,9 C:6,7", "B:8,7",
        "B | i:8 j:7 | B[i, j] = A[i, j] + A[i, j + 1] + A[i, j + 2]",
        "C | i:6 j:7 | C[i, j] = B[i, j] + B[i + 1, j] + B[i + 2, j]"),
    "convolution": ("A:2,8 W:3,2,3 R:3,4", "P:2,10 C:3,8",
        "P | c:2 x:10 | P[c, x] = T.if_then_else(1 <= x and x < 9, A[c, x - 1], 0.0)",
        "C | o:3 x:8 kc:2 kx:3 | C[o, x] = 0.0 | C[o, x] = C[o, x] + P[kc, x + kx] * W[o, kc, kx]",
        "R | o:3 x:4 k:2 | R[o, x] = -9.0 | R[o, x] = T.max(R[o, x], C[o, x * 2 + k])"),
    "softmax": ("A:m,n Y:m,n", "M:m E:m,n S:m",
        "M | i:m k:n | M[i] = -99.0 | M[i] = T.max(M[i], A[i, k])",
        "E | i:m j:n | E[i, j] = T.exp(A[i, j] - M[i])",
        "S | i:m k:n | S[i] = 0.0 | S[i] = S[i] + E[i, k]",
        "Y | i:m j:n | Y[i, j] = E[i, j] / S[i]"),
    "attention": ("Q:5,3 K:6,3 V:6,4 Y:5,4", "S:5,6 E:5,6 Z:5 U:5,4",
        "S | i:5 j:6 k:3 | S[i, j] = 0.0 | S[i, j] = S[i, j] + Q[i, k] * K[j, k]",
        "E | i:5 j:6 | E[i, j] = T.sigmoid(S[i, j])",
        "Z | i:5 k:6 | Z[i] = 1.0 | Z[i] = Z[i] + E[i, k]",
        "U | i:5 j:4 k:6 | U[i, j] = 0.0 | U[i, j] = U[i, j] + E[i, k] * V[k, j]",
        "Y | i:5 j:4 | Y[i, j] = U[i, j] / Z[i]"),
    "shuffles": ("A:6,6 C:6,6 D:3,4 F:36", "B:6,6 G:6,6",
        "B | i:6 j:6 | B[5 - i, j] = A[j, i] + T.Cast('float32', i)",
        "C | i:6 j:6 | C[i, j] = B[j, i] * 2.0",
        "D | i:3 j:4 | D[i, j] = D[i, j] + B[i * 2, j + 1]",
        "G | i:6 j:6 | G[i, j] = C[i, j] - C[j, i // 2]",
        "F | i:36 | F[i] = G[i // 6, i % 6]"),
    "recurrences": ("A:6,5 C:6,5 D:6", "B:6,5 H:6",
        "B | i:6 j:5 | B[i, j] = T.if_then_else(i > 0, B[i - 1, j], 0.0) + A[i, j]",
        "C | i:6 j:5 | C[i, j] = B[i, j] + C[i, 4 - j]",
        "H | i:6 k:5 | H[i] = 1.0 | H[i] = H[i] * 0.5 + C[i, k]",
        "D | i:6 j:5 | D[i] = H[i] + A[i, j]"),
    "overwrites": ("A:6,5 C:6,5", "B:6,5 E:6,5",
        "B | i:6 j:5 | B[i, j] = A[5 - i, j] * 2.0",
        "A | i:6 j:5 | A[i, j] = B[i, j] + 1.0",
        "E | i:6 j:5 | E[i, j] = A[i, j] * C[i, j]",
        "C | i:6 j:5 | C[i, 4 - j] = E[i, j] - A[i, 0]"),
    "guards": ("A:6,6 C:6,12 D:6", "B:6,6 E:6",
        "B | i:6 j:6 where j_ <= i_ | B[i, j] = A[i, j] + 1.0",
        "C | i:6 j:6 where j_ <= i_ and 1 <= i_ | C[i, j * 2] = B[i, j] * 3.0",
        "E | i:6 k:6 where k_ < 4 and 2 <= i_ | E[i] = 0.0 | E[i] = E[i] + C[i, k]",
        "D | i:6 where i_ % 2 == 0 and 2 <= i_ | D[i] = E[i]"),
}
# fmt: on

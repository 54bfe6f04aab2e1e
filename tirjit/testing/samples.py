"""The programs on which a pass is tried. They are text, as no type checker can read TVMScript."""

__all__ = ["SAMPLES"]

SAMPLES = {
    "arithmetic": """
        @T.prim_func
        def main(A: T.Buffer((13,)), B: T.Buffer((13,)), C: T.Buffer((4, 13))):
            for i in range(13):
                C[0, i] = A[i] * 2.0 + B[i] * A[i] - 1.0
                C[1, i] = T.max(A[i], 0.0) / (T.exp(B[i]) + 1.0)
                C[2, i] = T.min(A[i], B[i]) * 1.0 + (B[i] - B[i])
                C[3, i] = T.Select(A[i] < B[i], A[i] * 0.0, T.sqrt(T.abs(B[i])) + 0.0)
        """,
    "integers": """
        @T.prim_func
        def main(
            A: T.Buffer((24,), "int32"),
            B: T.Buffer((24,), "int8"),
            C: T.Buffer((3, 24), "int32"),
        ):
            for i in range(24):
                C[0, i] = A[i] // 4 + A[i] % 3 + A[i] * 2 // 2
                C[1, i] = T.Cast("int32", B[i] * B[i] + B[i]) - A[i] * 8
                C[2, i] = T.truncdiv(A[i], 4) + (A[i] >> 1 & 7)
        """,
    "matmul": """
        @T.prim_func
        def main(A: T.Buffer((5, 7)), B: T.Buffer((7, 6)), C: T.Buffer((5, 6))):
            for i, j, k in T.grid(5, 6, 7):
                with T.block("C"):
                    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                    with T.init():
                        C[vi, vj] = 0.0
                    C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
        """,
    "scheduled_matmul": """
        @T.prim_func
        def main(A: T.Buffer((4, 3)), B: T.Buffer((3, 19)), C: T.Buffer((4, 19))):
            T.func_attr({"tir.noalias": True})
            for i in T.parallel(4):
                for k in T.unroll(3):
                    for j0 in range(3):
                        for j1 in T.vectorized(8):
                            with T.block("C"):
                                vi, vk = T.axis.remap("SR", [i, k])
                                vj = T.axis.spatial(19, j0 * 8 + j1)
                                T.where(j0 * 8 + j1 < 19)
                                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
        """,
    "symbolic_rows": """
        @T.prim_func
        def main(a: T.handle, b: T.handle):
            m, n = T.int64(), T.int64()
            A = T.match_buffer(a, (m, n))
            B = T.match_buffer(b, (m, n))
            top = T.alloc_buffer((m,))
            for i, k in T.grid(m, n):
                with T.block("top"):
                    vi, vk = T.axis.remap("SR", [i, k])
                    with T.init():
                        top[vi] = T.min_value("float32")
                    top[vi] = T.max(top[vi], A[vi, vk])
            for i, j in T.grid(m, n):
                with T.block("B"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    B[vi, vj] = T.exp(A[vi, vj] - top[vi])
        """,
    "padded_stencil": """
        @T.prim_func
        def main(A: T.Buffer((11,), "float64"), B: T.Buffer((11,), "float64")):
            for i in range(11):
                left = T.if_then_else(i > 0, A[i - 1], T.float64(0))
                if i < 10:
                    B[i] = left + A[i + 1]
                else:
                    B[i] = left
        """,
    "running_sum": """
        @T.prim_func
        def main(A: T.Buffer((12,)), scale: T.float32):
            for i in range(1, 12):
                A[i] = A[i - 1] * scale + A[i]
        """,
    "gather": """
        @T.prim_func
        def main(
            A: T.Buffer((9, 4), "float16"),
            rows: T.Buffer((6,), "int32"),
            B: T.Buffer((6, 4), "float16"),
        ):
            for i, j in T.grid(6, 4):
                B[i, j] = A[rows[i], j]
        """,
    "perceptron": """
        @R.function
        def main(
            x: R.Tensor(("n", 6), "float32"),
            w: R.Tensor((6, 5), "float32"),
            b: R.Tensor((5,), "float32"),
        ):
            with R.dataflow():
                hidden = R.nn.relu(R.add(R.matmul(x, w), b))
                y = R.nn.softmax(hidden)
                R.output(y)
            return y
        """,
    "shared_values": """
        @R.function
        def main(
            x: R.Tensor((3, 4), "float32"),
            y: R.Tensor((3, 4), "float32"),
            z: R.Tensor((4,), "float32"),
        ):
            with R.dataflow():
                product = R.multiply(x, y)
                first = R.add(product, x)
                second = R.add(z, R.multiply(y, R.const(2.0, "float32")))
                third = R.reshape(R.permute_dims(R.subtract(product, second)), (12,))
                R.output(first, third)
            return (first, third)
        """,
    "calls_and_branches": """
        @I.ir_module
        class Module:
            @T.prim_func(private=True)
            def square(A: T.Buffer((8,)), B: T.Buffer((8,))):
                for i in range(8):
                    with T.block("B"):
                        vi = T.axis.spatial(8, i)
                        B[vi] = A[vi] * A[vi]

            @R.function
            def main(x: R.Tensor((8,), "float32")):
                y = R.call_tir(Module.square, (x,), R.Tensor((8,), "float32"))
                if R.greater(R.sum(x), R.const(4.0, "float32")):
                    z = R.add(x, y)
                else:
                    z = R.divide(x, R.exp(y))
                return z
        """,
}

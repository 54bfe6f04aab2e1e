"""Scripts that grow in one direction each."""

__all__ = [
    "HEADER",
    "blocks",
    "branches",
    "expression",
    "graph",
    "nest",
    "parameters",
    "statements",
    "unrolled",
    "variables",
    "vector",
]

HEADER = "@T.prim_func\ndef main(A: T.Buffer((4096,)), B: T.Buffer((4096,))):\n"


def _each(count, pattern, separator=""):
    return separator.join(pattern.format(this=n, next=n + 1) for n in range(count))


def statements(count):
    return HEADER + _each(count, "    B[{this}] = A[{this}] * {this}.5\n")


def variables(count):
    chain = _each(count, "    x{next} = x{this} + A[{next}]\n")
    return f"{HEADER}    x0 = A[0]\n{chain}    B[0] = x{count}\n"


def blocks(count):
    stage = (
        "    for i in range(4096):\n"
        '        with T.block("b{this}"):\n'
        "            v = T.axis.spatial(4096, i)\n"
        "            C{next}[v] = C{this}[v] + C{this}[4095 - v]\n"
    )
    buffers = _each(count - 1, "    C{next} = T.alloc_buffer((4096,))\n")
    return f"{HEADER}    C0, C{count} = A, B\n{buffers}{_each(count, stage)}"


def expression(count):
    return (
        f"{HEADER}    for i in range(8):\n        B[i] = {_each(count, 'A[i + {this}]', ' + ')}\n"
    )


def parameters(count):
    header = f"@T.prim_func\ndef main({_each(count + 1, 'A{this}: T.Buffer((8,))', ', ')}):\n"
    stores = _each(count, "        A{next}[i] = A{this}[i] + 1\n")
    return f'{header}    T.func_attr({{"tir.noalias": True}})\n    for i in range(8):\n{stores}'


def nest(count):
    loops = f"for {_each(count, 'i{this}', ', ')} in T.grid({_each(count, '2', ', ')}):"
    return f"{HEADER}    {loops}\n        B[{_each(count, 'i{this}', ' + ')}] += A[i0]\n"


def branches(count):
    others = _each(count, "    elif A[0] < {next}:\n        B[0] = {next}\n")
    return f"{HEADER}    if A[0] < 0:\n        B[0] = 0\n{others}"


def unrolled(count):
    return f"{HEADER}    for i in T.unroll({count}):\n        B[i] = A[i] * 2 + B[i // 2]\n"


def vector(count):
    return f"{HEADER}    B[0:{count}] = A[0:{count}] + A[1:{count + 1}]\n"


def graph(count):
    header = '@R.function\ndef main(x0: R.Tensor((8, 8), "float32")):\n    with R.dataflow():\n'
    layers = _each(count, "        x{next} = R.add(R.matmul(x{this}, x0), x0)\n")
    return f"{header}{layers}        R.output(x{count})\n    return x{count}\n"

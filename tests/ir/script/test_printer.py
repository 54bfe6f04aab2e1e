import pytest

import tirjit as tvm
from support.programs import NAMES, RandomPrograms
from tirjit import tir
from tirjit.ir import assert_structural_equal
from tirjit.ir.traversal import find
from tirjit.script import from_source, ir as I, tir as T

MATMUL = """\
# from tirjit.script import tir as T

@T.prim_func
def matmul(A: T.Buffer((8, 4), "float32"), b: T.handle, C: T.Buffer((8, 8), "float32")):
    T.func_attr({"tir.noalias": True})
    n = T.int32()
    B = T.match_buffer(b, (4, n))
    # with T.block("root"):
    for i, j, k in T.grid(8, 8, 4):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            T.reads(A[vi, vk], B[vk, vj])
            T.writes(C[vi, vj])
            with T.init():
                C[vi, vj] = T.float32(0.0)
            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]"""


def assert_round_trips(node, **options):
    assert_structural_equal(from_source(node.script(**options)), node)


def test_a_kernel_prints_as_it_is_written():
    assert from_source(MATMUL).script() == MATMUL


@pytest.mark.parametrize("first_seed", range(0, 300, 50))
def test_random_functions_round_trip(first_seed):
    for seed in range(first_seed, first_seed + 50):
        assert_round_trips(RandomPrograms(seed).function(), syntax_sugar=seed % 5 > 0)


def test_random_fragments_round_trip():
    for seed in range(100):
        programs = RandomPrograms(seed)
        scope = [programs.buffer(), programs.variable("int32"), programs.variable("float32")]
        pieces = programs.statement(scope, 2), programs.expression(scope, "float32")
        for node in (*pieces, programs.interval(scope)):
            again = from_source(node.script(verbose_expr=True))
            assert_structural_equal(again, node, map_free_vars=True)


def test_a_module_keeps_odd_function_names_and_its_calls():
    value = tir.Var("x", "int64")
    functions = {}
    for name in filter(None, NAMES):
        call = tir.Call("void", tvm.ir.GlobalVar(next(iter(functions), name)), [value])
        functions[name] = tir.PrimFunc([value], tir.Evaluate(call), attrs={"global_symbol": name})
    module = tvm.IRModule(functions, {"note": [1, "a"]})
    assert "Module.i(x)" in module.script()
    assert_round_trips(module)
    assert_round_trips(tvm.IRModule())


def test_printed_text_is_also_a_python_file(tmp_path):
    module = tvm.IRModule({f"f{seed}": RandomPrograms(seed).function() for seed in range(10)})
    path = tmp_path / "printed.py"
    path.write_text(module.script(), encoding="utf-8")
    names = {"T": T, "I": I}
    exec(compile(path.read_text(encoding="utf-8"), str(path), "exec"), names)
    assert_structural_equal(names["Module"], module)


def test_expressions_print_bare():
    x, y = tir.Var("x", "int32"), tir.Var("x", "int64")
    assert str((x + 1) * 2 - (x - 3)) == "(x + 1) * 2 - (x - 3)"
    assert str(x + y) == 'T.Cast("int64", x) + x_1'
    assert str(tir.Add(1, 2)) == "T.Add(1, 2)"
    assert str(tir.const(0.1)) == "T.float32(0.1)"
    assert str(tir.decl_buffer((4, 4), name="A")[x, 1:3]) == "A[x, 1:3]"


def test_underlines_and_notes():
    function = from_source(MATMUL)
    loop = list(find(function, tir.For))[2]
    load = list(find(function, tir.BufferLoad))[-1]
    lines = function.script(obj_to_underline=[loop, load]).splitlines()
    marked = [
        "".join(letter for letter, mark in zip(text, carets, strict=False) if mark == "^")
        for text, carets in zip(lines, lines[1:], strict=False)
        if "^" in carets
    ]
    assert marked == ["for k in range(4):", "B[vk, vj]"]
    assert len(function.script(obj_to_underline=[loop], num_context_lines=1).splitlines()) == 6
    assert "range(4):  # depth" in function.script(obj_to_annotate={loop: "depth"})


def test_options(capsys):
    function = from_source(MATMUL)
    assert_round_trips(function, tir_prefix="tir", indent_spaces=2, name="other", show_meta=True)
    assert function.script(print_line_numbers=True).splitlines()[2] == " 3 @T.prim_func"
    with pytest.raises(TypeError, match="no option `colour`"):
        function.script(colour=True)
    function.show(black_format=False)
    assert capsys.readouterr().out == MATMUL + "\n"


def test_long_bodies_need_no_recursion():
    lines = [f"    x = x + A[{n}]\n    A[0] = x" for n in range(2000)]
    function = from_source(
        "@T.prim_func\ndef f(A: T.Buffer(2000), x: T.float32):\n" + "\n".join(lines)
    )
    assert sum(1 for _ in find(function, tir.LetStmt)) == 2000
    assert_round_trips(function)


def test_more_nested_loops_than_python_compiles():
    body = tir.Evaluate(1)
    for _ in range(40):
        body = tir.For(tir.Var("i"), 0, 2, tir.ForKind.UNROLLED, body)
    assert_round_trips(tir.PrimFunc([], body))

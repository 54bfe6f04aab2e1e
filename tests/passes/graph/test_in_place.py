"""Updates in place: where they are made, where they are not, and the passes around them."""

import textwrap

import numpy as np
import pytest

import tirjit as tvm
from support.random_programs import interpreted, outcome, with_views
from tirjit import relax
from tirjit.ir.error import DiagnosticError, VerificationError
from tirjit.ir.relax import is_call
from tirjit.ir.traversal import find
from tirjit.relax.dpl import is_op, rewrite_call, wildcard

HEADER = """
Matrix = R.Tensor((5, 4), "float32")

@I.ir_module
class Module:
    @T.prim_func(private=True)
    def bump(A: T.Buffer((5, 4), "float32")):
        A[1, 1] = A[1, 1] + 1

    @T.prim_func(private=True)
    def shift(A: T.Buffer((5, 4), "float32"), B: T.Buffer((5, 4), "float32"),
              C: T.Buffer((5, 4), "float32"), k: T.int64):
        for i, j in T.grid(5, 4):
            C[i, j] = A[i, j]
            A[i, j] = B[i, j] + T.Cast("float32", k)

    @T.prim_func(private=True)
    def mark(A: T.Buffer((5, 4), "float32"), B: T.Buffer((5, 4), "float32")):
        for i, j in T.grid(5, 4):
            with T.block("copy"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, vj]
        B[0, 0] = B[0, 1]

    @T.prim_func(private=True)
    def swap(A: T.Buffer((5, 4), "float32"), B: T.Buffer((5, 4), "float32")):
        for i, j in T.grid(5, 4):
            B[i, j] = A[i, j]
        B[0, 0] = A[0, 1]
        B[0, 1] = A[0, 0]

    @R.function(private=True)
    def bumped(a: Matrix):
        return R.call_tir_inplace(Module.bump, (a,), 0, Matrix)

    @R.function
    def main(x: Matrix, y: Matrix, turns: R.Prim(value="n"), scale: R.Prim("float32")):
        n = T.int64()
        put = lambda a, i=0: R.slice_scatter(a, R.full((1, 4), scale, "float32"), i, i + 1, 1)
        bump = lambda a: R.call_tir_inplace(Module.bump, (a,), 0, Matrix)
"""


def parsed(body):
    lines = textwrap.dedent(body).replace("; ", "\n")
    return tvm.script.from_source(HEADER + textwrap.indent(lines, " " * 8))


def optimized(body, monkeypatch):
    """Give `main` after the default pipeline, which must keep its results and its writes."""
    module = parsed(body)
    tvm.ir.verifier.verify(module)
    expected = [outcome(interpreted(module), seed) for seed in range(4)]
    result = relax.get_pipeline("default")(module)
    tvm.ir.verifier.verify(result)
    with_views(monkeypatch)
    got = [outcome(interpreted(result), seed) for seed in range(4)]
    np.testing.assert_allclose(got, expected, rtol=1e-5)
    return result["main"]


def calls(root, name):
    return [call for call in find(root, relax.Call) if is_call(call, f"relax.{name}")]


def copies(root):
    return [each for each in calls(root, "call_tir") if each.args[0].name_hint.startswith("copy")]


LOOP = "for i in range(n):\n    "


@pytest.mark.parametrize(
    ("body", "in_place", "copied"),
    [
        ("return (put(x + y),)", 1, 0),
        ("return (put(put(x), 1),)", 1, 0),
        ("return (put(R.const([[1.0] * 4] * 5)),)", 0, 0),
        ("a = x + y; return put(a), a", 0, 0),
        ("a = x + y; s = R.sum(a); return (put(a) * R.exp(s / 99),)", 1, 0),
        ("a = x + y; e = R.exp(a); return (put(a) * e,)", 1, 0),
        ("a = x + y; v = R.reshape(a, (20,)); return put(a), R.reshape(v, (5, 4))", 0, 0),
        ("return (put(R.reshape(R.reshape(x, (20,)), (5, 4))),)", 0, 0),
        ("a = x + y; return (R.strided_set(a, a, [0], [-1], [-9], [-1]),)", 0, 0),
        ("a, b = R.split(R.concat([x, y]), 2); return put(a), b", 1, 0),
        ("a = x + y\nif n > 1:\n    a = put(a)\nreturn (put(a, 1),)", 2, 0),
        ("a = x + y\nif n > 1:\n    a = x\nreturn (put(a),)", 0, 0),
        ("return (R.call_tir(Module.mark, (x + y,), Matrix),)", 1, 0),
        ("return (R.call_tir(Module.swap, (x + y,), Matrix),)", 0, 0),
        (f"{LOOP}x = put(x, i)\nreturn (x,)", 1, 1),
        (f"a = x + y\n{LOOP}a = put(a, i)\nreturn (a,)", 1, 0),
        (f"a = b = x + y\n{LOOP}a = put(a, i)\nreturn a, b", 1, 1),
        (f"a = x + y; b = a\n{LOOP}a, b = put(a, i), put(b, 4)\nreturn a, b", 2, 2),
        (f"a = x + y\n{LOOP}y = y + put(a, i)\nreturn (y,)", 0, 0),
        (f"{LOOP}x, y = y, put(x, i)\nreturn x, y", 1, 2),
        (f"{LOOP}x, y = put(x, i), x\nreturn x, y", 0, 0),
        (f"{LOOP}x = put(x, i)\n    y = x\nreturn x, y", 0, 0),
        (f"{LOOP}if i > 0:\n        x = put(x, i)\nreturn (x,)", 1, 1),
        (f"{LOOP}for j in range(i):\n        x = put(x, j)\nreturn (x,)", 1, 1),
        (f"{LOOP}x = R.reshape(put(R.reshape(x, (-1, 4)), i), (5, 4))\nreturn (x,)", 1, 1),
        (f"a: R.Tensor(dtype='float32', ndim=2) = x\n{LOOP}a = put(a, i)\nreturn (a,)", 1, 1),
    ],
)
def test_an_update_is_in_place_just_if_the_old_tensor_is_dead(body, in_place, copied, monkeypatch):
    main = optimized(body, monkeypatch)
    assert (len(calls(main, "call_tir_inplace")), len(copies(main))) == (in_place, copied)
    assert not any(copies(loop.body) for loop in find(main, relax.Loop))


@pytest.mark.parametrize(
    "body",
    [
        "a = x + y; b = x + y; return bump(a), b",
        "a = R.exp(x); z = bump(x); return z, a * 2",
        "v = R.reshape(x, (20,)); z = bump(x); return z, R.reshape(v, (5, 4))",
        "return bump(R.reshape(x, (5, 4))), x",
        "t = R.permute_dims(x); z = bump(x); return z, R.permute_dims(t)",
        "return bump(R.permute_dims(R.permute_dims(x))), x",
        "unused = bump(x); return (y,)",
        "unused = Module.bumped(x); return (y,)",
        "a = R.exp(x); z = Module.bumped(x); return a, R.exp(x)",
        f"{LOOP}x = bump(x)\nreturn (y,)",
        f"{LOOP}y = y + bump(R.ones((5, 4), 'float32'))\nreturn (y,)",
        "t = y\nif n > 1:\n    t = x\na = R.exp(t); z = bump(x); return a, R.exp(t)",
        f"a = x\n{LOOP}a = a\nz = bump(x); return z, R.exp(a)",
        "t = (x, y); z = bump(t[0]); return z, t[1]",
        "a, b = R.call_tir_inplace(Module.shift, (x, y), [0, -1], [Matrix] * 2, [n]); return a, b",
    ],
)
def test_no_pass_changes_what_an_explicit_overwrite_means(body, monkeypatch):
    with monkeypatch.context() as patches:
        optimized(body, patches)
    module = parsed(body)
    tvm.ir.assert_structural_equal(tvm.script.from_source(module.script()), module)


def test_a_view_of_an_overwritten_tensor_stays_one_until_the_next_write(monkeypatch):
    body = f"{LOOP}x = bump(x)\n    y = y + R.sum(R.reshape(x, (20,)))\nreturn (y,)"
    assert len(calls(optimized(body, monkeypatch), "reshape")) == 1


def test_a_pattern_does_not_reach_across_an_overwrite():
    inner = wildcard()
    twice = is_op("relax.negative")(is_op("relax.negative")(inner))

    def count(body):
        module = parsed(body)
        result = rewrite_call(twice, lambda _, found: found[inner] * 1, module["main"], module)
        return len(calls(result, "negative"))

    assert count("a = -x; b = -a; z = bump(x); return b, z") == 0
    assert count("a = -x; z = bump(x); return -a, z") == 2


def test_a_fused_pattern_does_not_move_past_an_overwrite():
    lines = ["with R.dataflow():", "a = -x", "z = bump(x)", "b = R.exp(a)", "R.output(b)"]
    module = parsed("\n    ".join(lines) + "\nreturn (b,)")
    pattern = is_op("relax.exp")(is_op("relax.negative")(wildcard()))
    fused = relax.transform.FuseOpsByPattern([("acme.both", pattern)])(module)
    tvm.ir.assert_structural_equal(fused, module)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("z = bump(x); return z, x", "`x` is used after it is overwritten"),
        ("t = (x, y); z = bump(x); return z, t[0]", "`t` is used after"),
        ("a = R.match_cast(x, Matrix); z = bump(a); return z, x", "`x` is used after"),
        ("if n > 1:\n    y = bump(x)\nreturn y, x", "`x` is used after"),
        (f"{LOOP}y = bump(x)\nreturn (y,)", "may run again"),
        (f"a = x\n{LOOP}a = bump(a)\nreturn a, x", "`x` is used after"),
        (f"a = x\n{LOOP}a = bump(a) + x\nreturn (a,)", "in a loop that overwrites it"),
        (f"y = x\n{LOOP}x = bump(x)\n    y = y + y\nreturn x, y", "passed twice"),
        ("return R.call_tir_inplace(Module.shift, (x, x), [0, -1], [Matrix] * 2, [n])", "twice"),
        ("return R.call_tir_inplace(Module.shift, (x, y), [1, -1], [Matrix] * 2, [n])", "writes"),
        ("return R.call_tir_inplace(Module.shift, (x, y), 0, Matrix, [n])", "takes 4 argument"),
    ],
)
def test_the_verifier_refuses_misuse(body, message):
    with pytest.raises(VerificationError, match=message):
        tvm.ir.verifier.verify(parsed(body))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-1, Matrix", "overwrites no argument"),
        ("1, Matrix", "no argument 1"),
        ("[0, 0], [Matrix] * 2", "two outputs"),
        ("[0, -1], Matrix", "1 output"),
        ("0, R.Tensor((20,), 'float32')", "cannot overwrite"),
    ],
)
def test_indices_that_do_not_fit_are_refused(arguments, message):
    with pytest.raises(DiagnosticError, match=message):
        parsed(f"return R.call_tir_inplace(Module.bump, (x,), {arguments})")


def test_a_compiled_loop_updates_a_copy_and_reports_an_index_out_of_range():
    module = parsed(
        f"{LOOP}x = R.index_put(x, [R.full((), i, 'int64')], R.sum(y, axis=0))\nreturn x"
    )
    main = relax.VirtualMachine(relax.build(module, "llvm"), tvm.cpu())["main"]
    x, y = np.zeros((5, 4), "float32"), np.ones((5, 4), "float32")
    np.testing.assert_array_equal(main(x, y, 3, 0.0).numpy()[:, 0], [5, 5, 5, 0, 0])
    assert not x.any()
    with pytest.raises(IndexError):
        main(x, y, 6, 0.0)

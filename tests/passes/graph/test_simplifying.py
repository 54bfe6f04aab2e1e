"""Folding, merging and cleaning up graphs."""

import numpy as np
import pytest

import tirjit as tvm
from support.graphs import assert_same_graph, random_graph, run_graph
from tirjit import relax
from tirjit.ir import assert_structural_equal
from tirjit.relax import op, transform
from tirjit.script import ir as I, relax as R, tir as T

PASSES = [
    transform.CanonicalizeBindings,
    transform.FoldConstant,
    transform.EliminateCommonSubexpr,
    transform.DeadCodeElimination,
    transform.Normalize,
    transform.ToNonDataflow,
    transform.ConvertToDataflow,
    transform.DecomposeOpsForInference,
]
V = 'R.Tensor((4,), "float32")'
VECTOR = np.arange(4, dtype="float32")


def graph(body, params=f"x: {V}, y: {V}", pure=True, **names):
    """Give a module whose `main` has these lines, which a `;` may part."""
    lines = "".join(f"\n    {line}" for line in body.replace("; ", "\n").splitlines())
    source = f"@R.function(pure={pure})\ndef main({params}):{lines}"
    return tvm.IRModule({"main": tvm.script.from_source(source, names)})


def operators(module):
    values = (each.value for each in module["main"].body.bindings)
    return [each.op.name.removeprefix("relax.") for each in values if isinstance(each, relax.Call)]


@pytest.mark.parametrize("seed", range(16))
def test_random_graphs_keep_their_results(seed):
    before = module = random_graph(seed, steps=10)
    for place in np.random.default_rng(seed).permutation(len(PASSES)):
        module = PASSES[place]()(module)
        assert_same_graph(before, module)


@pytest.mark.parametrize("make", PASSES)
def test_a_long_chain_needs_no_recursion(make):
    builder, x = relax.BlockBuilder(), relax.Var("x", R.Tensor((4,), "float32"))
    with builder.function("main", [x]):
        for step in range(1200):
            x = builder.emit(x if step % 2 else op.negative(x))
        builder.emit_func_output(x)
    assert operators(make()(builder.get())) == ["negative"] * 600


class TestFoldConstant:
    def test_folds_chains_tuples_and_kernels(self):
        body = "a = R.split(R.add(c, c), 2); b = R.concat((a[1], a[0])); return R.multiply(x, b)"
        before = graph(body, c=relax.const(VECTOR))
        expected = graph("return R.multiply(x, c)", c=relax.const([4.0, 6.0, 0.0, 2.0]))
        assert_structural_equal(transform.FoldConstant()(before), expected)
        legal = transform.FoldConstant()(transform.LegalizeOps()(before))
        assert operators(legal) == ["call_tir"]
        assert_same_graph(before, legal)

    def test_compiles_only_what_is_large(self, monkeypatch):
        compiled, evaluate = [], tvm.ir.services.compiler.get().evaluate
        spy = lambda *arguments: (compiled.append(1), evaluate(*arguments))  # noqa: E731
        monkeypatch.setattr(tvm.ir.services.compiler.get(), "evaluate", spy)
        for size, compiles in ((4, 0), (200, 1)):
            data = np.arange(size * size, dtype="float32").reshape(size, size)
            before = graph("return R.reshape(R.flip(c, 0), (-1,))", c=relax.const(data))
            result = transform.FoldConstant()(before)["main"].body.body
            np.testing.assert_array_equal(result.data, data[::-1].reshape(-1))
            assert len(compiled) == compiles

    def test_folds_shape_arithmetic(self):
        body = (
            "s = R.shape_to_tensor(R.shape_of(x)); t = R.concat((s // 2, s // 2)); "
            "return R.reshape(x, R.tensor_to_shape(t))"
        )
        folded = transform.FoldConstant()(graph(body))
        assert_structural_equal(folded, graph("return R.reshape(x, (2, 2))"))

    @pytest.mark.parametrize(
        "value",
        [
            "R.broadcast_to(c, (100000, 4))",
            'R.zeros((1000, 1000), "float32")',
            'R.take(c, R.const([9], "int64"))',
            'R.reshape(x, R.tensor_to_shape(R.const([3, 3], "int64")))',
            'R.call_pure_packed("later", c, sinfo_args=R.Tensor((4,), "float32"))',
            'R.call_dps_packed("later", (c,), R.Tensor((4,), "float32"))',
            'R.full(R.shape([n]), R.const(1.0), "float32")',
            "R.multiply(x, R.const(0.0))",
            "R.subtract(x, x)",
        ],
    )
    def test_leaves_alone(self, value):
        params = f'x: {V}, y: R.Tensor(("n",), "float32")'
        before = graph(f"n = T.int64(); return {value}", params, c=relax.const(VECTOR))
        assert_structural_equal(transform.FoldConstant()(before), before)

    def test_an_empty_product_is_still_one(self):
        module = graph("return R.prod(c)", c=relax.const(np.zeros(0, "float32")))
        assert run_graph(module, [VECTOR, VECTOR], "llvm")[0] == 1


def test_what_a_registered_function_writes_to_stays_a_tensor_of_its_own():
    @tvm.register_func("test.increase", override=True)
    def increase(tensor):
        np.from_dlpack(tensor)[...] += 1

    zeros = 'R.zeros((4,), "float32")'
    body = (
        f"a = {zeros}; b = {zeros}; t = (a, x); before = R.add(a, x); "
        'R.call_packed("test.increase", t[0]); after = R.add(a, x); return (a, b, before, after)'
    )
    machine = relax.VirtualMachine(relax.build(graph(body, pure=False), "llvm"), tvm.cpu())
    for _ in range(2):
        results = [np.asarray(each) for each in machine["main"](VECTOR, VECTOR)]
        np.testing.assert_array_equal(results, [np.ones(4), np.zeros(4), VECTOR, VECTOR + 1])


class TestEliminateCommonSubexpr:
    def test_merges_through_chains(self):
        before = graph("a = x + y; b = x + y; c = R.exp(a); d = R.exp(b); return c * d")
        expected = graph("a = x + y; b = a; c = R.exp(a); d = c; return c * c")
        assert_structural_equal(transform.EliminateCommonSubexpr()(before), expected)

    @pytest.mark.parametrize(("cell", "left"), [(0.0, 1), (-0.0, 2), (1e-30, 2)])
    def test_constants_count_to_the_last_bit(self, cell, left):
        one, other = np.zeros((2, 1000, 4), "float32")
        other[501, 3] = cell
        before = graph("return (x + c, x + d)", c=relax.const(one), d=relax.const(other))
        assert operators(transform.EliminateCommonSubexpr()(before)) == ["add"] * left

    @pytest.mark.parametrize(
        ("one", "other"),
        [
            ("R.print(x)", "R.print(x)"),
            ('R.call_packed("draw", x)', 'R.call_packed("draw", x)'),
            ("R.sum(x, keepdims=True)", "R.sum(x)"),
            ('R.zeros((n,), "int32")', 'R.zeros((m,), "int32")'),
            ("x - y", "y - x"),
        ],
    )
    def test_keeps_apart(self, one, other):
        body = f"n = T.int64(); m = T.int64(); a = {one}; b = {other}; return (a, b)"
        before = graph(body, f'x: {V}, y: {V}, s: R.Shape(["n", "m"])', pure=False)
        assert_structural_equal(transform.EliminateCommonSubexpr()(before), before)

    def test_a_branch_sees_only_what_came_before(self):
        template = (
            "a = x + y; if c:;     b = {} * (x - y); else:;     b = x - y; return b * (x - y)"
        )
        params = f'x: {V}, y: {V}, c: R.Tensor((), "bool")'
        merged = transform.EliminateCommonSubexpr()(graph(template.format("(x + y)"), params))
        expected = graph(template.format("a"), params)
        assert_structural_equal(transform.CanonicalizeBindings()(merged), expected)

    def test_only_outputs_outlive_a_dataflow_block(self):
        template = (
            "with R.dataflow():;     a = x + y;     b = {};     c = R.exp(x);     R.output(b); "
            "d = {}; e = R.exp(x); return (b, {}, e)"
        )
        merged = transform.EliminateCommonSubexpr()(graph(template.format("x + y", "x + y", "d")))
        assert_structural_equal(merged, graph(template.format("a", "b", "b")))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a = x; b = a; return b + a", "return x + x"),
        ("t = (x, y); a = t[1]; return R.exp(a)", "t = (x, y); return R.exp(y)"),
        (
            "t = R.split(x, 2); a = t[0]; b = t[1]; u = (a, b); return u",
            "t = R.split(x, 2); a = t[0]; b = t[1]; return t",
        ),
        (f"a = R.match_cast(x, {V}); return R.exp(a)", "return R.exp(x)"),
        (
            'n = T.int64(); a = R.match_cast(x, R.Tensor((n,), "float32")); '
            "return R.reshape(a, (2, n // 2))",
            "return R.reshape(x, (2, 2))",
        ),
        (
            "with R.dataflow():;     a = x + y;     b = a;     c = a;     R.output(b, c); return b",
            "with R.dataflow():;     a = x + y;     R.output(a); return a",
        ),
    ],
)
def test_canonical_bindings(before, after):
    assert_structural_equal(transform.CanonicalizeBindings()(graph(before)), graph(after))


def test_a_cast_that_may_fail_survives_the_pipeline():
    params = 'x: R.Tensor(("n",), "float32"), y: R.Tensor(("m",), "float32")'
    body = 'n = T.int64(); a = R.match_cast(y, R.Tensor((n,), "float32")); return x'
    with pytest.raises(ValueError, match="`a`"):
        run_graph(graph(body, params), [VECTOR, VECTOR[:3]], "llvm")


def test_dead_code_and_functions_go():
    @I.ir_module
    class Module:
        @T.prim_func(private=True)
        def fill(out: T.Buffer((4,), "float32")):
            for i in range(4):
                out[i] = 1.0

        @R.function(private=True)
        def helper():
            return R.call_tir(Module.fill, (), R.Tensor((4,), "float32"))

        @R.function(pure=False)
        def main(x: R.Tensor((4,), "float32")):
            unused = Module.helper()
            also_unused = R.add(unused, x)
            R.print(x)
            return x

    cleaned = transform.DeadCodeElimination()(Module)
    assert [name.name_hint for name in cleaned.functions] == ["main"]
    assert operators(cleaned) == ["print"]
    assert len(transform.DeadCodeElimination(["helper"])(Module).functions) == 3
    with pytest.raises(KeyError, match="no function `missing`"):
        transform.DeadCodeElimination(["missing"])(Module)


def test_without_a_public_graph_every_function_stays():
    function = graph("return x")["main"].without_attr("global_symbol")
    module = tvm.IRModule({"main": function, "other": function})
    assert len(transform.DeadCodeElimination()(module).functions) == 2


def test_normalize_flattens_and_types_callees_first():
    x, y = (relax.Var(name, R.Tensor((4,), "float32")) for name in "xy")
    main = relax.Function([x], op.exp(tvm.ir.GlobalVar("twice")(x)))
    module = transform.Normalize()(
        tvm.IRModule({"main": main, "twice": relax.Function([y], y + y)})
    )
    assert module["main"].ret_struct_info == x.struct_info
    np.testing.assert_allclose(run_graph(module, [VECTOR])[0], np.exp(VECTOR * 2), rtol=1e-6)


def test_dataflow_blocks_come_and_go():
    plain = graph("a = x + y; b = R.exp(a); R.print(b); c = b * b; return c", pure=False)
    flowing = graph(
        "with R.dataflow():;     a = x + y;     b = R.exp(a);     R.output(b); "
        "R.print(b); c = b * b; return c",
        pure=False,
    )
    assert_structural_equal(transform.ConvertToDataflow()(plain), flowing)
    assert_structural_equal(transform.ToNonDataflow()(flowing), plain)


def test_binding_parameters_and_sizes():
    module = graph("return x + y", 'x: R.Tensor(("n",), "float32"), y: R.Tensor(("n",), "float32")')
    expected = graph("return x + c", f"x: {V}", c=relax.const(VECTOR))
    bound = transform.BindParams("main", {"y": tvm.nd.array(VECTOR)})(module)
    assert_structural_equal(bound, expected)
    assert_structural_equal(transform.BindSymbolicVars({"n": 4})(module), graph("return x + y"))
    with pytest.raises(KeyError, match="no size `m`"):
        transform.BindSymbolicVars({"m": 4})(module)
    with pytest.raises(KeyError, match="no parameter `z`"):
        transform.BindParams("main", {"z": VECTOR})(module)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("options", ["axis=1", "axis=-1, center=False", "axis=0, scale=False"])
def test_batch_norm_uses_its_moving_statistics(dtype, options):
    params = f'x: R.Tensor((3, 3, 3), "{dtype}"), ' + ", ".join(
        f'{name}: R.Tensor((3,), "{dtype}")' for name in "gbmv"
    )
    body = "return R.nn.batch_norm(x, g, b, m, R.abs(v), {})"
    decomposed = transform.DecomposeOpsForInference()(graph(body.format(options), params))
    assert "nn.batch_norm" not in operators(decomposed)
    assert_same_graph(graph(body.format(f"{options}, training=False"), params), decomposed)

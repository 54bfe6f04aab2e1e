"""Visitors and mutators, used as TVM's are."""

import pytest

from tirjit import relax, tir, topi
from tirjit.error import TVMError
from tirjit.ir import Op, assert_structural_equal
from tirjit.relax.expr_functor import PyExprMutator, PyExprVisitor, mutator, visitor
from tirjit.script import from_source, ir as I, relax as R, tir as T


@I.ir_module
class Module:
    @R.function(private=True)
    def helper(y: R.Tensor(("k",), "float32")):
        return R.abs(y)

    @R.function
    def main(x: R.Tensor(("n",), "float32"), c: R.Tensor((), "bool")):
        m = T.int64()
        with R.dataflow():
            a = R.exp(x)
            b = Module.helper(a)
            R.output(b)
        d = R.match_cast(b, R.Tensor((m,), "float32"))
        if c:
            r = R.exp(d)
        else:
            r = d
        t = (r, R.const(1), R.str("s"), R.dtype("int8"), R.prim_value(m), R.shape([m]))
        return t[0]


def function_of(*lines, x='R.Tensor(("n",), "float32")'):
    return from_source("\n    ".join([f"@R.function\ndef main(x: {x}):", *lines]))


def is_exp(call):
    return call.op == Op.get("relax.exp")


@pytest.mark.parametrize("base", [PyExprVisitor, PyExprMutator])
def test_each_hook_is_called_for_its_own_nodes_in_order(base):
    log = []

    def hook(kind):
        def visit(self, node):
            log.append(kind)
            return getattr(base, f"visit_{kind}_")(self, node)

        return visit

    expected = """function var_def var_def seq_expr
        dataflow_block var_binding call op var dataflow_var_def
        var_binding call global_var dataflow_var var_def
        binding_block match_cast var var_def
        var_binding if var seq_expr binding_block var_binding call op var var_def var
        seq_expr var var_def
        var_binding tuple var constant string_imm data_type_imm prim_value shape_expr var_def
        var_binding tuple_getitem var var_def var"""
    logger = visitor(
        type("Logger", (base,), {f"visit_{kind}_": hook(kind) for kind in expected.split()})
    )
    result = logger(Module).visit_expr(Module["main"])
    assert log == expected.split()
    assert result is (Module["main"] if base is PyExprMutator else None)


@mutator
class Negate(PyExprMutator):
    def __init__(self, mod=None):
        super().__init__(mod)

    def visit_call_(self, call):
        call = super().visit_call_(call)
        return relax.op.exp(self.builder_.emit(-call.args[0])) if is_exp(call) else call


def test_what_a_hook_emits_stays_in_its_block_and_branch():
    rewriter = Negate(Module)
    main = rewriter.visit_expr(Module["main"])
    rewriter.builder_.update_func(Module.get_global_var("main"), main)
    assert relax.analysis.well_formed(rewriter.builder_.finalize())
    assert main.body.blocks[0].bindings[0].value.op.name == "relax.negative"
    assert len(main.body.blocks[1].bindings[1].value.true_branch.bindings) == 2


def test_a_changed_type_reaches_later_bindings_and_the_result():
    class Widen(PyExprMutator):
        def __init__(self):
            self.dtype = "float64"

        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            return call.astype(self.dtype) if is_exp(call) else call

    before = function_of("a = R.exp(x)", "return (a + a, x)")
    after = function_of('a = R.astype(R.exp(x), "float64")', "return (a + a, x)")
    assert_structural_equal(Widen().visit_expr(before), after)


def test_a_result_that_might_no_longer_hold_is_inferred_again():
    class Twice(PyExprMutator):
        def visit_call_(self, call):
            return relax.op.concat([call.args[0]] * 2)

    expected = function_of("return R.concat([x, x])")
    assert_structural_equal(Twice().visit_expr(function_of("return R.exp(x)")), expected)


def test_sizes_are_rewritten_in_types_and_in_values():
    class Fix(PyExprMutator):
        def visit_prim_expr(self, size):
            return tir.const(6, "int64") if isinstance(size, tir.Var) else size

    before = function_of("n = T.int64()", "return R.reshape(x, (n, 1))")
    after = function_of("return R.reshape(x, (6, 1))", x='R.Tensor((6,), "float32")')
    assert_structural_equal(Fix().visit_expr(before), after)


def test_a_remap_applies_whether_it_is_set_before_or_during_the_visit():
    class DropAliases(PyExprMutator):
        def visit_alias_binding_(self, binding, value):
            self.set_var_remap(binding.var.vid, self.visit_expr(value))

    before = function_of("a = x", "b = a", "return R.exp(b)", x='R.Tensor((), "float32")')
    rewriter = DropAliases()
    rewriter.set_var_remap(before.params[0].vid, relax.const(2.0))
    after = function_of("return R.exp(R.const(2.0))", x='R.Tensor((), "float32")')
    assert_structural_equal(rewriter.visit_expr(before), after)


def test_lookup_gives_the_rewritten_value_of_plain_bindings_alone():
    rewriter = Negate(Module)
    main = rewriter.visit_expr(Module["main"])
    _, exponential, _, cast, *_ = main.body.bindings
    assert rewriter.lookup_binding(exponential.var) is exponential.value
    assert rewriter.lookup_binding(cast.var) is rewriter.lookup_binding(main.params[0]) is None


def test_hooks_can_add_kernels_and_build_blocks():
    class Lower(PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            return self.builder_.call_te(topi.exp, *call.args) if is_exp(call) else call

        def visit_dataflow_block_(self, block):
            self.builder_._begin_binding_block()
            for binding in block.bindings:
                self.visit_binding(binding)
            return self.builder_._end_block()

        def visit_dataflow_var_def_(self, var):
            return relax.Var(var.name_hint, var.struct_info)

    rewriter = Lower(Module)
    rewriter.builder_.update_func(
        Module.get_global_var("main"), rewriter.visit_expr(Module["main"])
    )
    module = rewriter.builder_.finalize()
    assert relax.analysis.well_formed(module)
    assert (module.script().count("cls.exp,"), len(module["main"].body.blocks)) == (2, 1)


def test_without_the_module_calls_keep_their_types_and_a_lost_callee_is_named():
    class Copy(PyExprMutator):
        def visit_dataflow_var_def_(self, var):
            return relax.DataflowVar("copy", var.struct_info)

    rewriter = Copy()
    main = rewriter.visit_expr(Module["main"])
    assert main is not Module["main"]
    assert_structural_equal(main, Module["main"])
    rewriter.builder_.update_func(Module.get_global_var("main"), main)
    with pytest.raises(TVMError, match=r"(?s)`helper`.*super\(\).__init__\(mod\)"):
        rewriter.builder_.finalize()


def test_a_misspelt_hook_and_a_forgotten_return_are_refused():
    with pytest.raises(TVMError, match="visit_calls_"):
        type("Misspelt", (PyExprMutator,), {"visit_calls_": lambda self, call: call})
    silent = type("Silent", (PyExprMutator,), {"visit_call_": lambda self, call: None})
    with pytest.raises(TVMError, match="must return"):
        silent().visit_expr(Module["main"])


def test_long_programs_need_no_recursion():
    function = function_of("for _ in range(1500):", "    x = R.exp(x)", "return x")
    assert len(Negate().visit_expr(function).body.bindings) == 3000

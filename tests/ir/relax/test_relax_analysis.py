import pytest

from support.graphs_to_run import chain
from tirjit import relax, tir
from tirjit.ir.error import VerificationError
from tirjit.ir.verifier import verify
from tirjit.relax import analysis

N = tir.Var("n", "int64")
VECTOR = relax.TensorStructInfo((N,), "float32")
X, Y, LOCAL = relax.Var("x", VECTOR), relax.Var("y", VECTOR), relax.DataflowVar("local", VECTOR)
EFFECT = relax.Call(relax.ExternFunc("effect"), (X,), struct_info=VECTOR)


def function(pairs, result, block=relax.BindingBlock, is_pure=True):
    bindings = [relax.VarBinding(*pair) for pair in pairs]
    return relax.Function([X], relax.SeqExpr([block(bindings)], result), is_pure=is_pure)


def test_variables_and_their_users():
    main = function([(LOCAL, X), (Y, LOCAL)], Y, relax.DataflowBlock)
    assert analysis.well_formed(main)
    assert analysis.bound_vars(main) == [X, LOCAL, Y]
    assert analysis.free_vars(main.body) == [X]
    assert analysis.udchain(main) == {X: [LOCAL], LOCAL: [Y], Y: []}
    assert [size.name for size in analysis.free_symbolic_vars(main.body)] == ["n"]
    assert main.bind_symbolic_vars({"n": 4}).params[0].struct_info.shape[0].value == 4


def test_unused_chains_go_and_effects_stay():
    long = chain(2000, (2,))["main"]
    unused = long.replace(body=long.body.replace(body=long.params[0]))
    assert analysis.remove_all_unused(long) is long
    assert analysis.remove_all_unused(unused).body.bindings == []
    impure = function([(Y, EFFECT)], X, is_pure=False)
    assert analysis.remove_all_unused(impure) is impure


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: function([], Y), "`y` is not defined"),
        (lambda: function([(Y, X), (Y, X)], Y), "defined twice"),
        (lambda: function([(LOCAL, X)], LOCAL, relax.DataflowBlock), "outside its dataflow"),
        (lambda: function([(Y, EFFECT)], Y), "pure function"),
        (lambda: function([(Y, EFFECT)], Y, relax.DataflowBlock, False), "dataflow block"),
        (lambda: function([], relax.ShapeExpr([tir.Var("m", "int64")])), "size `m`"),
        (lambda: function([(Y, X + X + X)], Y), "nested"),
        (lambda: function([(Y, relax.call_tir(relax.GlobalVar("add"), X, VECTOR))], Y), "`add`"),
    ],
)
def test_malformed_functions_are_refused(make, message):
    with pytest.raises(VerificationError, match=message):
        verify(make())

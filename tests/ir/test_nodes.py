"""Equality, hashing, pickling and rewriting, which all derive from the nodes' fields."""

import copy
import math
import pickle

import numpy as np
import pytest

from tirjit import IRModule, tir
from tirjit.error import InvalidTypeError, InvalidValueError, MissingNameError
from tirjit.ir import Span, assert_structural_equal, structural_equal, structural_hash
from tirjit.ir.interpreter import run
from tirjit.ir.tir import const, free_variables, sequence, substitute, with_fresh_definitions
from tirjit.ir.traversal import find, rewrite
from tirjit.ir.verifier import verify
from tirjit.tir import stmt_functor


def scale(name="A", factor=2.0, dtype="float32", kind=tir.ForKind.SERIAL, scope="", span=None):
    n, i = tir.Var(f"{name}_size"), tir.Var("i")
    A, B = (tir.decl_buffer([n], dtype, each) for each in (name, "B"))
    cell = tir.decl_buffer([], dtype, "cell", scope=scope)
    v = tir.IterVar((0, n), "v", tir.IterVar.DataPar)
    body = sequence(
        tir.BufferStore(cell, A[v] * factor, [], span=span), tir.BufferStore(B, cell[()], [v])
    )
    block = tir.Block([v], [], [], name, body, alloc_buffers=[cell])
    return tir.PrimFunc([A, B], tir.For(i, 0, n, kind, tir.BlockRealize([i], True, block)))


def scaled(function, size=3):
    result = np.zeros(size, np.float32)
    run(function, np.arange(size, dtype=np.float32), result)
    return result.tolist()


def test_equality_and_hash_ignore_names_and_spans():
    renamed = scale("X", span=Span("file.py", 1, 0, 1, "x"))
    assert structural_equal(scale(), renamed)
    assert structural_hash(scale()) == structural_hash(renamed)


@pytest.mark.parametrize(
    "different",
    [
        scale(factor=2.0000002),
        scale(dtype="float64"),
        scale(kind=tir.ForKind.PARALLEL),
        scale(scope="local"),
        scale().with_attr("global_symbol", "scale"),
    ],
    ids=["constant", "dtype", "kind", "scope", "attribute"],
)
def test_equality_and_hash_see_everything_else(different):
    assert not structural_equal(scale(), different)
    assert structural_hash(scale()) != structural_hash(different)


def test_floats_are_compared_by_their_bits_at_their_dtype():
    assert structural_equal(const(math.nan), const(-math.nan))
    assert structural_equal(const(0.1), const(0.1 + 1e-12))
    assert not structural_equal(const(0.0), const(-0.0))
    assert not structural_equal(const(4), const(4, "int64"))


def test_free_variables_are_equal_only_when_mapped_one_to_one():
    a, b = tir.Var("a"), tir.Var("a")
    assert not structural_equal(a + 1, b + 1)
    assert structural_equal(a - b, b - a, map_free_vars=True)
    assert not structural_equal(a - b, a - a, map_free_vars=True)
    assert not structural_equal(tir.Let(a, 0, a), tir.Let(b, 0, a))


def test_a_difference_is_reported_with_its_path():
    with pytest.raises(ValueError, match=r"body\.block\.body\.seq\[0\]\.value\.b"):
        assert_structural_equal(scale(), scale(factor=3.0))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_equal_and_runs(duplicate):
    module = IRModule({"main": scale().with_attr("sizes", [1, 2])}, {"note": "kept"})
    restored = duplicate(module)
    assert structural_equal(restored, module)
    assert scaled(restored["main"]) == [0, 2, 4]


def test_nodes_are_immutable():
    with pytest.raises(AttributeError):
        scale().body.extent = const(1)


def test_deep_programs_are_compared_hashed_and_rewritten():
    def chain(total):
        for _ in range(5000):
            total = tir.Add(total, const(1))
        return total

    a, b = tir.Var("a"), tir.Var("b")
    assert structural_equal(substitute(chain(a), {a: b}), chain(b))
    assert structural_hash(chain(a)) == structural_hash(chain(a))


def test_a_rewrite_keeps_unchanged_subtrees():
    function = scale()
    assert rewrite(function, lambda node: None) is function
    tripled = rewrite(function, lambda node: const(3.0) if type(node) is tir.FloatImm else None)
    assert scaled(tripled) == [0, 3, 6]
    assert list(find(tripled, tir.BufferStore))[1] is list(find(function, tir.BufferStore))[1]


def test_substitution_is_simultaneous_and_keeps_types():
    a, b = tir.Var("a", "int64"), tir.Var("b", "int64")
    assert structural_equal(substitute(a - b, {a: b, b: a}), b - a)
    assert structural_equal(substitute(a - b, {b: 1}), a - const(1, "int64"))


def test_substitution_makes_one_buffer_of_each_that_it_changes():
    function = scale()
    (size,) = free_variables(function.body)
    renamed = substitute(function, {size: tir.Var("m")})
    verify(renamed)
    assert next(find(renamed, tir.BufferLoad)).buffer is renamed.buffer_map[renamed.params[0]]


def test_a_fresh_copy_can_stand_beside_its_original():
    function = scale()
    fresh = with_fresh_definitions(function.body)
    verify(function.with_body(sequence(function.body, fresh)))
    assert structural_equal(fresh, function.body)


def test_specializing_a_buffer_fixes_its_sizes_everywhere():
    function = scale()
    fixed = function.specialize({function.params[0]: tir.decl_buffer([4])})
    assert [int(buffer.shape[0]) for buffer in fixed.buffer_map.values()] == [4, 4]
    assert scaled(fixed, 4) == [0, 2, 4, 6]
    with pytest.raises(InvalidValueError, match="cannot specialize"):
        function.specialize({p: tir.decl_buffer([4 + k]) for k, p in enumerate(function.params)})


def test_specializing_a_scalar_drops_its_parameter_and_folds():
    n = tir.Var("n")
    A = tir.decl_buffer([n * 2], name="A")
    fixed = tir.PrimFunc([A, n], tir.BufferStore(A, 1, [n + 1])).specialize({n: 3})
    B = tir.decl_buffer([6], name="B")
    assert_structural_equal(fixed, tir.PrimFunc([B], tir.BufferStore(B, 1, [4])))


def test_a_module_is_a_mapping_whose_clones_are_independent():
    module = IRModule.from_expr(scale().with_attr("global_symbol", "scale"))
    clone = module.clone()
    clone["other"] = scale()
    assert "other" not in module and clone[module.get_global_var("scale")] is module["scale"]
    with pytest.raises(MissingNameError, match="it has `scale`"):
        module["main"]


def test_a_visitor_sees_both_sides_of_a_store():
    class Names(tir.PyStmtExprVisitor):
        def visit_var_(self, op):
            seen.append(op.name)

    seen, A = [], tir.decl_buffer([4], name="A")
    Names().visit_stmt(tir.BufferStore(A, A[tir.SizeVar("read")], [tir.Var("written")]))
    assert seen == ["read", "written"]


def test_a_mutator_rebuilds_only_what_changes():
    class Adding(tir.PyStmtExprMutator):
        def visit_mul_(self, op):
            return self.visit_expr(op.a) + self.visit_expr(op.b)

    function = scale()
    assert tir.PyStmtExprMutator().visit_stmt(function.body) is function.body
    assert scaled(function.with_body(Adding().visit_stmt(function.body))) == [2, 3, 4]


def test_mistakes_in_a_mutator_are_named():
    class Forgetful(tir.PyStmtExprMutator):
        def visit_mul_(self, op):
            pass

    with pytest.raises(InvalidTypeError, match="Forgetful.visit_mul_ must return"):
        Forgetful().visit_stmt(scale().body)
    with pytest.raises(InvalidTypeError, match="visit_bufferstore_"):
        type("Misspelt", (tir.PyStmtExprMutator,), {"visit_bufferstore_": None})


def test_the_functional_walks_keep_their_order_and_filters():
    body, before, after = scale().body, [], []
    stmt_functor.post_order_visit(body, after.append)
    stmt_functor.pre_order_visit(body, lambda node: before.append(node) or node is body)
    assert after[-1] is body is before[0]
    assert any(isinstance(node, tir.Mul) for node in after)
    assert isinstance(before[-1], tir.BlockRealize)
    unrolled = stmt_functor.ir_transform(
        body, None, lambda loop: loop.replace(kind=tir.ForKind.UNROLLED), ["tir.For"]
    )
    assert unrolled.kind is tir.ForKind.UNROLLED and unrolled.body is body.body

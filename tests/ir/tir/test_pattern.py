import pytest

from tirjit import tir
from tirjit.error import TirjitError
from tirjit.ir import assert_structural_equal
from tirjit.tir import pattern as P

a, b, c = P.wildcards("a b c")
U, V = P.buffers("U V")
x, y, z = (tir.Var(name, "float32") for name in "xyz")
m, n = tir.Var("m", "int64"), tir.Var("n", "int64")
X, Y = (tir.decl_buffer((64,), "float32", name) for name in "XY")
lanes = tir.Ramp(m, 1, 4)
mask = tir.LT(lanes, tir.Broadcast(n, 4))
effect = tir.call_extern("float32", "next")


def masked(buffer, predicate=mask):
    return tir.BufferLoad(buffer, [lanes], predicate)


CASES = {
    "repeated": (a + a, x + x, x + y),
    "equal, not identical": (a - a, x * y - x * y, x * y - x * z),
    "one name": (P.wildcard("a") - a, x - x, x - y),
    "backtracking": (a * b - a, x * y - y, x * y - z),
    "commutative": (a * b + c, z + x * y, z - x * y),
    "ordered": (a * b - c, x * y - z, z - x * y),
    "max": (P.node(tir.Max, 0, a), tir.Max(x, 0.0), tir.Min(x, 0.0)),
    "signed zero": (P.node(tir.Max, a, 0), tir.Max(x, 0.0), tir.Max(x, -0.0)),
    "mirrored": (a < 3, tir.GT(3, m), tir.LT(3, m)),
    "lazy": (P.node(tir.And, a < 3, b), tir.And(m < 3, n < 5), tir.And(n < 5, m < 3)),
    "rounded literal": (a * 0.1, x * 0.1, x * 0.2),
    "broadcast literal": (2 * a, X[lanes] * 2.0, X[lanes] * 3.0),
    "node": (x - a, x - y, y - x),
    "kind": (P.constant() + a, x + 1.0, x + y),
    "dtype": (P.wildcard(dtype="float32"), X[lanes], m),
    "lanes": (P.wildcard(lanes=1), x, X[lanes]),
    "where": (P.constant(where=lambda each: each.value > 1) * a, x * 2.0, x * 0.5),
    "guard": ((a + b).where(lambda found: found["a"] is y), x + y, x + z),
    "either": (P.either(a - b, a / b), x / y, x * y),
    "call": (P.call("exp", a), tir.exp(x), tir.log(x)),
    "cast": (P.node(tir.Cast, "float32", a), m.astype("float32"), m.astype("float64")),
    "same buffer": (U[a] - U[b], X[m] - X[n], X[m] - Y[n]),
    "rank": (U[a], X[m], tir.decl_buffer((2, 2))[m, n]),
    "stride": (U[P.ramp(a)], X[lanes], X[tir.Ramp(m, 2, 4)]),
    "width": (P.broadcast(a, 4), tir.Broadcast(x, 4), tir.Broadcast(x, 8)),
    "no mask": (U[a], X[lanes], masked(X)),
    "mask": (U.load(a, mask=b), masked(X), X[lanes]),
    "equal effects": (a - a, x - x, effect - effect),
    "swapped effects": (U[a] + b, x + X[m], effect + X[m]),
    "both sides": (
        P.store(U[a], U[a] + b),
        tir.BufferStore(X, y + X[m], [m]),
        tir.BufferStore(X, y + X[n], [m]),
    ),
    "masked target": (
        P.store(a, b),
        tir.BufferStore(X, Y[lanes], [lanes]),
        tir.BufferStore(X, Y[lanes], [lanes], mask),
    ),
    "loop": (
        P.loop(a, 8, P.store(U[a], b)),
        tir.For(m, 0, 8, tir.ForKind.SERIAL, tir.BufferStore(X, y, [m])),
        tir.For(m, 1, 8, tir.ForKind.SERIAL, tir.BufferStore(X, y, [m])),
    ),
}


@pytest.mark.parametrize(("pattern", "hit", "miss"), CASES.values(), ids=CASES)
def test_what_matches(pattern, hit, miss):
    assert pattern.match(hit).node is hit
    assert pattern.match(miss) is None


def test_captures():
    load = V[P.ramp(b)]
    found = P.store(U[a], load * c).match(tir.BufferStore(X, X[lanes] * Y[lanes], [lanes]))
    assert found[U] is X and found["a"] is lanes and found[b] is m
    assert found[load].buffer is found[V]
    with pytest.raises(TirjitError, match="`d` took no part"):
        found["d"]


def test_rewriting_goes_from_the_inside_out():
    assert (a * 2).rewrite(x * 2.0 * 2.0, lambda found: found[a]) is x
    untouched = x * 2.0 + y
    assert (a * 2).rewrite(untouched, lambda found: None) is untouched
    assert len((a * 2).find_all(x * 2.0 * 2.0)) == 2


def test_a_declined_match_is_offered_in_the_other_order():
    assert (a + b).rewrite(x + y, lambda found: z if found[a] is y else None) is z


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="cannot replace"):
        (a * 2).rewrite(x * 2.0, lambda found: m)
    with pytest.raises(ValueError, match="fields of Max"):
        P.node(tir.Max, left=a)
    with pytest.raises(TirjitError, match="no function `expp`"):
        P.call("expp", a)


@pytest.mark.parametrize(
    ("predicate", "condition"),
    [
        (mask, m + 3 < n),
        (tir.GE(lanes, tir.Broadcast(n, 4)), n <= m),
        (tir.LE(tir.Ramp(m, -1, 4), tir.Broadcast(n, 4)), m <= n),
        (tir.And(mask, tir.Broadcast(n < 9, 4)), tir.And(m + 3 < n, n < 9)),
    ],
)
def test_whole_vectors_are_told_from_ragged_ones(predicate, condition):
    whole = P.without_masks(tir.BufferStore(X, masked(Y, predicate), [lanes], predicate))
    assert_structural_equal(whole.condition, condition)
    assert_structural_equal(whole.store, tir.BufferStore(X, Y[lanes], [lanes]))


@pytest.mark.parametrize(
    "predicate",
    [
        None,
        tir.NE(lanes, tir.Broadcast(n, 4)),
        Y[lanes] > 0.0,
        tir.Ramp(tir.Var("narrow", "int8"), 1, 4) < 9,
    ],
)
def test_other_masks_are_not_split(predicate):
    assert P.without_masks(tir.BufferStore(X, Y[lanes], [lanes], predicate)) is None

"""From the normal form back to an expression that a person would write."""

from functools import reduce

from ..dtype import INT32, INT64, DataType
from ..error import InvalidValueError
from ..tir import Add, FloorDiv, FloorMod, IntImm, Max, Min, Mul, PrimExpr, Range, Select, Sub, op
from .polynomial import (
    Atom,
    Choice,
    Compound,
    Greatest,
    Least,
    Monomial,
    Opaque,
    Polynomial,
    Quotient,
    Remainder,
    Variable,
)

__all__ = ["expression_of", "range_of", "render", "render_like"]

_NODES = {Quotient: FloorDiv, Remainder: FloorMod, Least: Min, Greatest: Max}


def render(polynomial: Polynomial, dtype: DataType = INT64) -> PrimExpr:
    """Give index arithmetic of dtype int32 or int64."""
    try:
        return _sum(polynomial, dtype)
    except InvalidValueError:  # A coefficient does not fit.
        if dtype is INT64:
            raise
        return op.cast(_sum(polynomial, INT64), dtype)


def render_like(polynomial: Polynomial, like: PrimExpr) -> PrimExpr:
    """Render in int32 if `like` is an int32, and otherwise in int64."""
    return render(polynomial, INT32 if like.dtype is INT32 else INT64)


def expression_of(value: Polynomial | PrimExpr) -> PrimExpr:
    """Render a polynomial in the dtype of its variables."""
    if isinstance(value, PrimExpr):
        return value
    return render(value, INT32 if all(var.dtype is INT32 for var in value.variables) else INT64)


def range_of(low: Polynomial, high: Polynomial) -> Range:
    """Give the range between two inclusive limits."""
    return Range.from_min_extent(expression_of(low), expression_of(high - low + 1))


def _sum(polynomial: Polynomial, dtype: DataType) -> PrimExpr:
    terms = [(monomial, value) for monomial, value in polynomial.terms.items() if monomial]
    terms.sort(key=lambda term: (term[1] < 0, -len(term[0]), -abs(term[1])))
    offset = polynomial.offset
    if terms and terms[0][1] > 0:
        total = _product(*terms.pop(0), dtype)
    else:
        total, offset = IntImm(dtype, offset), 0
    for monomial, value in terms:
        total = (Add if value > 0 else Sub)(total, _product(monomial, abs(value), dtype))
    return (Add if offset > 0 else Sub)(total, IntImm(dtype, abs(offset))) if offset else total


def _product(monomial: Monomial, coefficient: int, dtype: DataType) -> PrimExpr:
    factors = [_atom(atom, dtype) for atom in sorted(monomial, key=lambda atom: atom.label)]
    return reduce(Mul, factors if coefficient == 1 else [*factors, IntImm(dtype, coefficient)])


def _atom(atom: Atom, dtype: DataType) -> PrimExpr:
    match atom:
        case Variable(var=leaf) | Opaque(expr=leaf):
            return op.cast(leaf, dtype)
        case Choice():
            return Select(atom.condition, _sum(atom.left, dtype), _sum(atom.right, dtype))
        case Remainder(left=Polynomial(atom=Quotient() as inner), right=modulus) if (
            modulus.constant and inner.right.constant
        ):
            within = FloorMod(_sum(inner.left, dtype), _sum(inner.right * modulus, dtype))
            return FloorDiv(within, _sum(inner.right, dtype))
    assert isinstance(atom, Compound)
    return _NODES[type(atom)](_sum(atom.left, dtype), _sum(atom.right, dtype))

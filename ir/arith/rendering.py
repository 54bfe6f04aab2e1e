"""From the normal form back to an expression that a person would write."""

from functools import reduce

from ..dtype import INT64, DataType
from ..error import InvalidValueError
from ..tir import Add, FloorDiv, FloorMod, IntImm, Max, Min, Mul, PrimExpr, Select, Sub, op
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

__all__ = ["render"]

_NODES = {Quotient: FloorDiv, Remainder: FloorMod, Least: Min, Greatest: Max}


def render(polynomial: Polynomial, dtype: DataType = INT64) -> PrimExpr:
    """Give index arithmetic of dtype int32 or int64."""
    try:
        return _sum(polynomial, dtype)
    except InvalidValueError:  # A coefficient does not fit.
        if dtype is INT64:
            raise
        return op.cast(_sum(polynomial, INT64), dtype)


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

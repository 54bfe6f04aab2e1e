"""Quotients, remainders, minima and maxima of polynomials, in their simplest known form."""

import math
from collections.abc import Callable

from .knowledge import Knowledge
from .polynomial import ZERO, Atom, Greatest, Least, Polynomial, Quotient, Remainder

__all__ = [
    "divided",
    "extreme",
    "quotient",
    "recombined",
    "remainder",
    "replaced",
    "without_remainders",
]


def quotient(known: Knowledge, dividend: Polynomial, divisor: Polynomial) -> Polynomial:
    """Give `dividend // divisor`."""
    return known.hoisted(_divide, dividend, divisor)[0]


def remainder(known: Knowledge, dividend: Polynomial, divisor: Polynomial) -> Polynomial:
    """Give `dividend % divisor`."""
    modulus = divisor.constant
    for monomial, coefficient in dividend.terms.items() if modulus else ():
        # An inner remainder makes no difference if what it takes away is a multiple of ours.
        if modulus and len(monomial) == 1 and isinstance(inner := monomial[0], Remainder):
            taken = inner.right * coefficient
            if not taken.divided(modulus)[1] and _is_division(known, inner, Remainder):
                restored = dividend + (inner.left - inner.polynomial) * coefficient
                if len(restored.terms) <= len(dividend.terms):
                    return remainder(known, restored, divisor)
    return known.hoisted(_divide, dividend, divisor)[1]


def divided(
    known: Knowledge, kind: type[Quotient | Remainder], dividend: Polynomial, divisor: Polynomial
) -> Polynomial:
    """Give the quotient or the remainder of two polynomials."""
    return (quotient if kind is Quotient else remainder)(known, dividend, divisor)


def _divide(
    known: Knowledge, dividend: Polynomial, divisor: Polynomial
) -> tuple[Polynomial, Polynomial]:
    size = divisor.constant
    if size == 0 or not dividend:
        return ZERO, ZERO
    if size is None:
        return _divide_symbolically(known, dividend, divisor)
    if size < 0:
        whole, rest = _divide(known, -dividend, -divisor)
        return whole, -rest
    whole, rest = dividend.divided(size)
    whole, rest = whole + rest.offset // size, rest - rest.offset // size * size
    low, high = known.bounds(rest)
    for limit in () if high - low < size else (low, high):
        # Intervals know nothing of guards or of symbolic extents.
        if not math.isinf(limit) and abs(limit) < 2 * size and known.has_facts_about(rest):
            start = int(limit) // size * size
            if known.proves(rest - start) and known.proves(-rest + (start + size - 1)):
                low = high = start
                break
    if not math.isinf(high - low) and (multiple := int(low) // size) == int(high) // size:
        return whole + multiple, rest - multiple * size
    if parts := _divide_in_stages(known, rest, divisor):
        return whole + parts[0], parts[1]
    return whole + _quotient_atom(known, rest, size), Remainder.of(rest, divisor).polynomial


def _divide_in_stages(
    known: Knowledge, dividend: Polynomial, divisor: Polynomial
) -> tuple[Polynomial, Polynomial] | None:
    """Use that `(a * 4 + b) // 12` is `a // 3` where `b` is below 4."""
    size = math.gcd(*divisor.terms.values())
    units = {math.gcd(value, size) for monomial, value in dividend.terms.items() if monomial}
    for unit in sorted(units - {1, divisor.constant}, reverse=True):
        coarse, fine = dividend.divided(unit)
        low, high = known.bounds(fine)
        if not math.isinf(high - low) and (carry := int(low) // unit) == int(high) // unit:
            coarse, smaller = coarse + carry, divisor.divided(unit)[0]
            rest = remainder(known, coarse, smaller) * unit + fine - carry * unit
            return quotient(known, coarse, smaller), rest
    return None


def _quotient_atom(known: Knowledge, dividend: Polynomial, size: int) -> Polynomial:
    divisor = Polynomial.of(size)
    inner = (dividend - dividend.offset).atom
    if isinstance(inner, Quotient) and _is_division(known, inner, Quotient):
        return quotient(known, inner.left + inner.right * dividend.offset, inner.right * size)
    if isinstance(inner, Remainder) and not dividend.offset:
        times, left = inner.right.divided(size)
        if not left and _is_division(known, inner, Remainder):
            return remainder(known, quotient(known, inner.left, divisor), times)
    # One form for `(a + b // 7) // 7` and `(a * 7 + b) // 49`, so that a fused index joins again.
    quotients = [atom for atom in dividend.atoms() if isinstance(atom, Quotient)]
    if len(quotients) == 1 and ((only := quotients[0]).right.constant or 0) > 0:
        factor, rest = dividend.split(only)
        if factor.constant == 1:
            merged = only.left + only.right * rest
            return Quotient.of(merged, only.right * size).polynomial
    return Quotient.of(dividend, divisor).polynomial


def _divide_symbolically(
    known: Knowledge, dividend: Polynomial, divisor: Polynomial
) -> tuple[Polynomial, Polynomial]:
    whole, rest = dividend.divided(divisor)
    for multiple, left in ((whole, rest), (whole - 1, rest + divisor), (ZERO, dividend)):
        if known.proves(left) and known.proves(divisor - 1 - left):
            return multiple, left
    positive = known.proves(divisor - 1)
    if not positive:  # Anything divided by zero is zero, so nothing can be taken out.
        whole, rest = ZERO, dividend
    elif not rest:
        return whole, ZERO
    elif parts := _divide_in_stages(known, rest, divisor):
        return whole + parts[0], parts[1]
    coarse, fine = Quotient.of(rest, divisor).polynomial, Remainder.of(rest, divisor).polynomial
    if positive and isinstance(inner := rest.atom, Quotient) and known.proves(inner.right - 1):
        coarse = quotient(known, inner.left, inner.right * divisor)
    elif positive and isinstance(inner, Remainder) and known.proves(inner.right - 1):
        times, left = inner.right.divided(divisor)
        if not left:
            coarse = remainder(known, quotient(known, inner.left, divisor), times)
            fine = remainder(known, inner.left, divisor)
    return whole + coarse, fine


def extreme(
    known: Knowledge, kind: type[Least | Greatest], left: Polynomial, right: Polynomial
) -> Polynomial:
    """Give the lesser or the greater of two polynomials."""
    lead = left - right if kind is Greatest else right - left
    if known.proves(lead):
        return left
    if known.proves(-lead):
        return right
    left, right = sorted((left, right), key=lambda side: (side.constant is not None, repr(side)))
    return kind.of(left, right).polynomial


def _is_division(known: Knowledge, atom: Atom, kind: type[Quotient | Remainder]) -> bool:
    return isinstance(atom, kind) and (bool(atom.right.constant) or known.proves(atom.right - 1))


def recombined(known: Knowledge, total: Polynomial) -> Polynomial:
    """Put together what was taken apart, as in `i // 4 * 4 + i % 4`, if the sum gets simpler."""
    divisions = [a for a in total.atoms() if a.nesting and isinstance(a, Quotient | Remainder)]
    for atom in divisions if len(total.terms) > 1 else ():
        if not _is_division(known, atom, type(atom)):
            continue
        factor, rest = total.split(atom)
        for candidate in _restatements(known, atom, factor, rest, divisions):
            is_affine = not any(each.nesting for each in candidate.atoms())
            if is_affine or _weight(candidate) < _weight(total):
                return recombined(known, candidate)
    return total


def replaced(
    known: Knowledge,
    total: Polynomial,
    change: Callable[[Atom], Polynomial | None],
    tidy: Callable[[Knowledge, Polynomial], Polynomial] = recombined,
) -> Polynomial:
    """Replace atoms, all at once, and `tidy` each new sum.

    Where `change` gives None for a division, a minimum or a maximum, its operands are visited.
    """

    def value(atom: Atom) -> Polynomial:
        if (changed := change(atom)) is not None:
            return changed
        if not isinstance(atom, Quotient | Remainder | Least | Greatest):
            return atom.polynomial
        left, right = (replaced(known, side, change, tidy) for side in (atom.left, atom.right))
        if isinstance(atom, Least | Greatest):
            return extreme(known, type(atom), left, right)
        return divided(known, type(atom), left, right)

    result = ZERO
    for monomial, coefficient in total.terms.items():
        term = Polynomial.of(coefficient)
        for atom in monomial:
            term = value(atom) * term
        result += term
    return tidy(known, result) if any([atom.nesting for atom in result.atoms()]) else result


def _weight(total: Polynomial) -> int:
    return sum(1 + atom.nesting for atom in total.atoms())


def _restatements(
    known: Knowledge,
    atom: Quotient | Remainder,
    factor: Polynomial,
    rest: Polynomial,
    divisions: list[Quotient | Remainder],
) -> list[Polynomial]:
    dividend, divisor = atom.left, atom.right
    if isinstance(atom, Quotient):
        times, left = factor.divided(divisor)
        if left or not dividend.terms.keys() - {()} <= rest.terms.keys():
            return []
        return [rest + times * (dividend - Remainder.of(dividend, divisor).polynomial)]
    if len(divisions) < 2:
        return []
    coarse = quotient(known, dividend, divisor)
    found = [rest + factor * (dividend - coarse * divisor)]
    for other in divisions:
        # A remainder's dividend may have been simplified further than its quotient's can be.
        if isinstance(other, Quotient) and other.right == divisor and other.left != dividend:
            if remainder(known, other.left, divisor).atom is atom:
                found.append(rest + factor * (other.left - other.polynomial * divisor))
        if other.left == coarse and _is_division(known, other, Remainder):
            joined = remainder(known, dividend, divisor * other.right)
            found.append(rest + factor * (joined - other.polynomial * divisor))
    return found


def without_remainders(known: Knowledge, total: Polynomial) -> Polynomial:
    """Rewrite each outermost remainder with a quotient, which shows more sums to be equal."""
    for atom in total.atoms():
        if isinstance(atom, Remainder) and _is_division(known, atom, Remainder):
            coarse = quotient(known, atom.left, atom.right)
            if not any(isinstance(each, Remainder) for each in coarse.atoms()):
                factor, rest = total.split(atom)
                return without_remainders(known, rest + factor * (atom.left - coarse * atom.right))
    return total

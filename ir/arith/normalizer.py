"""From expressions to the normal form, and what is learnt from a program's structure."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from .. import tir
from ..dtype import INT32, INT64, DataType
from ..node import Node
from ..tir import PrimExpr, Range, Var, op
from ..tir.intrinsics import is_call
from . import division
from .conditions import conjuncts, has_deep_choices, negated
from .knowledge import HUGE, Bounds, Knowledge, compound_bounds, polynomial_bounds
from .polynomial import (
    ZERO,
    Atom,
    Choice,
    Compound,
    Greatest,
    Least,
    Monomial,
    Opaque,
    Polynomial,
    Quotient,
    Variable,
)
from .rendering import render

__all__ = ["LARGEST_COUNT", "LARGEST_INT32_SIZE", "Normalizer", "as_facts"]

Reading = TypeVar("Reading")

LARGEST_INT32_SIZE = 1 << 30
"""What proofs about int32 *values* assume of an int32 size. Kernels that rely on it check it."""

LARGEST_COUNT = 1 << 48
"""What proofs assume of a size, and of a product of sizes. Each call checks it."""

_LONGEST_STRIDE = 1024
_MOST_TERMS = 200
_HEAVIEST_OPERAND = 100
_LARGEST_DEFINITION = 100
"""A variable is replaced by its value up to this size. A chain of definitions could double."""
_MOST_DEFINED_CHOICES = 2
_MOST_EXPANSIONS = 1000
"""The operations that one normal form may expand. The rest become opaque atoms."""
_INDEX_TYPES = (INT32, INT64)
_SUMS = (tir.Add, tir.Sub)


class Normalizer(Knowledge):
    """Learns facts from expressions, and converts expressions to polynomials."""

    def __init__(self) -> None:
        super().__init__()
        self._values: dict[Var, Polynomial] = {}
        self._sizes: dict[Var, bool] = {}
        """Whether each is an extent itself. Otherwise one grows with it, as `n * 3` does."""
        self._counters: dict[Var, bool] = {}
        """The loop variables, which step through a range by 1."""
        self._expansions: int | None = None
        """The operations left in the budget of the normal form that is being computed."""

    def bind(
        self, var: Var, value: Range | PrimExpr | Polynomial | int, allow_override: bool = True
    ) -> None:
        """Learn that a variable lies in a range, or equals some index arithmetic."""
        if not var.dtype.is_integer or var.dtype.lanes > 1:
            return
        if isinstance(value, Range):
            self._learn_from(self._bind_stretch, var, value.min, value.extent)
            return
        polynomial = value if isinstance(value, Polynomial) else self.polynomial(tir.as_expr(value))
        if polynomial.volatile or var in polynomial.variables:
            self.confine(var, polynomial, polynomial)
        else:
            self._set("_values", var, polynomial, is_fact=var in self._values)

    def define(self, var: Var, value: Polynomial) -> None:
        """Learn the value of a `let`, or only its limits if it is large."""
        choices = sum(atom.choices for atom in value.atoms())
        if value.size <= _LARGEST_DEFINITION and choices <= _MOST_DEFINED_CHOICES:
            self.bind(var, value)
            return
        low, high = self.bounds(value)
        if not math.isinf(high - low):
            self.confine(var, Polynomial.of(int(low)), Polynomial.of(int(high)))

    def _learn_from(self, learn: Callable[..., None], *nodes: PrimExpr) -> None:
        """Memoize what is learnt from some nodes, unless that has only the rest of a budget."""
        if self._steps or self._expansions is not None or any(map(tir.has_effect, nodes)):
            learn(*nodes)
            return
        parts = [(each.value,) if type(each) is tir.IntImm else id(each) for each in nodes]
        self._learn_once((learn.__name__, *parts), learn, *nodes)

    def _bind_stretch(self, var: Var, start: PrimExpr, extent: PrimExpr) -> None:
        low, size = self.polynomial(start), self.polynomial(extent)
        if var in self._values:
            self._set("_values", var, Variable.of(var).polynomial)
        self.confine(var, low, size - 1 + low)
        self._set("_counters", var, True, is_fact=False)
        self._learn_factors(extent)

    def _learn_factors(self, positive: PrimExpr) -> None:
        # Multiplied out, a positive product no longer shows that its factors are not zero.
        if isinstance(positive, tir.Mul):
            if any(self.proves(self.polynomial(side)) for side in (positive.a, positive.b)):
                for side in (positive.a, positive.b):
                    self.learn(self.polynomial(side) - 1)
                    self._learn_factors(side)

    def enter(self, node: Node) -> None:
        """Learn what holds inside a function, a loop, a realized block, a let or an assert.

        A bare `Block` gives its iterators their declared domains, which nothing has checked.
        """
        match node:
            case tir.For():
                self._learn_from(self._bind_stretch, node.loop_var, node.min, node.extent)
            case tir.BlockRealize():
                self.assume(node.predicate)
                for var, value in node.bindings.items():
                    self.bind(var, value)
            case tir.Block():
                for iterator in node.iter_vars:
                    self.bind(iterator.var, iterator.dom)
            case tir.LetStmt() | tir.Let() if _is_whole_check(node.value):
                # The variable stays, since its value would bring the check to each use.
                self.confine(node.var, ZERO, self.polynomial(node.value.args[1]) - 1)  # type: ignore[attr-defined]
            case tir.LetStmt() | tir.Let() if node.var.dtype.is_integer:
                if node.var.dtype.lanes == 1 and self.is_exact(node.value):
                    self.define(node.var, self.polynomial(node.value))
            case tir.AssertStmt():
                self.assume(node.condition, wraps=True)
            case tir.PrimFunc():
                self._learn_once(id(node.buffer_map), self._learn_sizes, node.buffer_map)

    def _learn_sizes(self, buffers: Mapping[Var, tir.Buffer]) -> None:
        extents = [size for buffer in buffers.values() for size in buffer.shape]
        for extent in sorted(extents, key=lambda size: not isinstance(size, Var)):
            if isinstance(extent, Var) and extent not in self._sizes:
                self._set("_sizes", extent, True)
                self.confine(extent, ZERO, None)
            for var in _scaled_variables(size := self.polynomial(extent)):
                self._set("_sizes", var, self._sizes.get(var, False))
            self.learn(size)

    def assume(self, condition: PrimExpr, *, wraps: bool = False) -> None:
        """Learn that a condition holds. Pass `wraps` for a value, such as an `if`'s condition."""
        for part in conjuncts(condition):
            if not isinstance(part, tir.Comparison) or not _is_scalar_integer(part.a):
                continue
            if not wraps or self.is_exact(part):
                self._learn_from(self._assume_comparison, part)

    def _assume_comparison(self, part: tir.Comparison) -> None:
        lead = self.polynomial(part.b) - self.polynomial(part.a)
        if not isinstance(part, tir.NE):
            for fact in as_facts(type(part), lead):
                self.learn(fact)
        elif self.proves(lead) or self.proves(lead := -lead):
            self.learn(lead - 1)

    @contextmanager
    def constraint_scope(self, condition: PrimExpr, *, wraps: bool = False) -> Iterator[None]:
        with self.scope():
            self.assume(condition, wraps=wraps)
            yield

    def polynomial(self, expr: PrimExpr) -> Polynomial:
        """Give the normal form of scalar index arithmetic."""
        if type(expr) is tir.IntImm:
            return Polynomial.of(expr.value)
        is_outermost = self._expansions is None
        if is_outermost:
            self._expansions = _MOST_EXPANSIONS
        try:
            total = self._expand(expr)
        finally:
            if is_outermost:
                self._expansions = None
        return division.recombined(self, total) if len(total.terms) > 1 else total

    @property
    def is_exhausted(self) -> bool:
        """Whether the normal form that is being worked out has used up its budget."""
        return self._expansions == 0

    def _remembered(self, read: Callable[[PrimExpr], Reading], expr: PrimExpr) -> Reading:
        """Memoize a result per node and scope, or nested operations would recompute it."""
        key, readings = self._key(read, expr), self._memo.readings
        if key not in readings:
            reading = read(expr)
            if tir.has_effect(expr):  # Each call is a value of its own.
                return reading
            readings[key] = reading, expr  # Holding the node keeps its id from being reused.
        found: Reading = readings[key][0]
        return found

    def _key(self, read: Callable[[PrimExpr], object], expr: PrimExpr) -> Hashable:
        # A result computed within a proof had only the rest of that proof's budget.
        return read.__name__, id(expr), not self._steps

    def _expand(self, expr: PrimExpr) -> Polynomial:
        if isinstance(expr, Var):
            known = self._values.get(expr)
            return Variable.of(expr).polynomial if known is None else known
        if isinstance(expr, tir.IntImm):
            return Polynomial.of(expr.value)
        return self._remembered(self._expand_operation, expr)

    def _operand(self, expr: PrimExpr) -> Polynomial:
        """Give a normal form that is small enough to be multiplied out or nested in an atom."""
        total = self.polynomial(expr)
        if type(expr) is tir.IntImm:
            return total
        is_heavy = total.weight > max(_HEAVIEST_OPERAND, len(total.terms))
        is_heavy = is_heavy or max(map(abs, total.terms.values()), default=0) > HUGE
        return self._unexamined(expr) if is_heavy else total

    def _unexamined(self, expr: PrimExpr) -> Polynomial:
        # An atom must name the variables that it really depends on.
        bound = self._values.keys() & tir.variables_in(expr)
        values = {var: render(self._values[var]) for var in bound}
        expr = tir.substitute(expr, values)
        while isinstance(expr, tir.Cast) and {expr.dtype, expr.value.dtype} <= {*_INDEX_TYPES}:
            expr = expr.value  # An opaque cast would be taken to wrap.
        return Opaque.of(expr).polynomial

    def _expand_operation(self, expr: PrimExpr) -> Polynomial:
        if self.is_exhausted:
            return self._unexamined(expr)
        self._expansions = (self._expansions or 1) - 1
        match expr:
            case tir.Arithmetic() if expr.dtype.is_integer:
                return self._expand_arithmetic(expr)
            case tir.Cast() if expr.dtype in _INDEX_TYPES and expr.value.dtype in _INDEX_TYPES:
                return self._expand(expr.value)
            case tir.Select() if not tir.reads_memory(expr.condition):
                if has_deep_choices(expr.condition):
                    return self._unexamined(expr)
                return self._choice(expr.condition, expr.true_value, expr.false_value)
            case tir.Call() if (plain := self.as_arithmetic(expr)) is not None:
                return self._expand(plain)
        return self._opaque(expr)

    def _opaque(self, expr: PrimExpr) -> Polynomial:
        if has_deep_choices(expr):
            return self._unexamined(expr)
        atom = Opaque.of(self.simplify_inside(expr))
        if not tir.has_effect(expr):  # Simplifying it again would double the work at each level.
            key = self._key(self._expand_operation, atom.expr)
            self._memo.readings.setdefault(key, (atom.polynomial, atom.expr))
        return atom.polynomial

    def simplify_inside(self, expr: PrimExpr, *, whole: bool = False) -> PrimExpr:
        """Give the form of an opaque expression that equal ones are likeliest to share."""
        return expr

    def _expand_arithmetic(self, expr: tir.Arithmetic) -> Polynomial:
        if isinstance(expr, _SUMS):
            total = ZERO
            pending: list[tuple[PrimExpr, int]] = [(expr, 1)]
            while pending:  # A long sum would be too deep to recurse into.
                part, sign = pending.pop()
                if isinstance(part, _SUMS):
                    pending += [(part.b, sign if type(part) is tir.Add else -sign), (part.a, sign)]
                else:
                    total = total + self._expand(part) if sign > 0 else total - self._expand(part)
            return total
        a, b = self._operand(expr.a), self._operand(expr.b)
        match expr:
            case tir.Mul() if len(a.terms) * len(b.terms) <= _MOST_TERMS:
                return a * b
            case tir.Min() | tir.Max():
                return division.extreme(self, Least if type(expr) is tir.Min else Greatest, a, b)
            case tir.FloorDiv():
                return division.quotient(self, a, b)
            case tir.FloorMod():
                return division.remainder(self, a, b)
            case tir.Div() | tir.Mod() if self.proves(a) and self.proves(b):
                return (division.quotient if type(expr) is tir.Div else division.remainder)(
                    self, a, b
                )
        return self._opaque(expr)

    def _choice(self, condition: PrimExpr, chosen: PrimExpr, other: PrimExpr) -> Polynomial:
        if self._steps:  # A proof that goes through cases meets conditions that are simple already.
            return Choice.under(condition, self._operand(chosen), self._operand(other)).polynomial
        if self.can_prove(condition):
            return self._expand(chosen)
        if self.can_prove(negated(condition)):
            return self._expand(other)
        left, right = self._operand(chosen), self._operand(other)
        if left == right:
            return left
        return Choice.under(self.simplify_inside(condition, whole=True), left, right).polynomial

    def as_arithmetic(self, call: tir.Call) -> PrimExpr | None:
        """Rewrite a call as index arithmetic, where that gives the same value."""
        if call.dtype not in _INDEX_TYPES or not call.args:
            return None
        first, count = call.args[0], op.constant_of(call.args[-1])
        plain: PrimExpr | None = None
        if call.intrinsic == "if_then_else" and not tir.reads_memory(call):
            plain = tir.Select(*call.args)
        elif count is not None and call.intrinsic == "bitwise_and":
            plain = first % (count + 1) if 0 < count < 2**30 and not count & (count + 1) else None
        elif count is not None and 0 <= count < 31:
            shifts = {"shift_left": op.multiply, "shift_right": op.floordiv}
            plain = shifts[call.intrinsic](first, 1 << count) if call.intrinsic in shifts else None
        return plain if plain is not None and self.is_exact(plain) else None

    def opaque_bounds(self, atom: Opaque) -> Bounds:
        match atom.expr:
            case tir.Call(intrinsic="checked_index", args=(_, extent, _, _)):
                return 0, max(self.bounds(self.polynomial(extent))[1] - 1, 0)
            case tir.Call(intrinsic="bitwise_and", args=(_, tir.IntImm(value=mask))) if mask >= 0:
                return 0, mask
            case tir.Call() | tir.BufferLoad() if atom.expr.dtype.bits < 64:
                return atom.expr.dtype.limits
        return -math.inf, math.inf

    def opaque_facts(self, atom: Opaque) -> list[Polynomial]:
        if isinstance(atom.expr, tir.Call) and is_call(atom.expr, "checked_index"):
            index, extent = map(self.polynomial, atom.expr.args[:2])
            return [extent - 1 - atom.polynomial, index - atom.polynomial, atom.polynomial - index]
        return []

    def proves_both_ways(self, atom: Choice, factor: Polynomial, rest: Polynomial) -> bool:
        for condition, side in ((atom.condition, atom.left), (negated(atom.condition), atom.right)):
            with self.constraint_scope(condition):
                if not self.proves(factor * side + rest):
                    return False
        return True

    def can_prove(self, condition: PrimExpr | bool, strength: int = 0) -> bool:
        """Try to prove a condition over index arithmetic. False means unknown."""
        return all(map(self._proves_part, conjuncts(tir.as_expr(condition))))

    def _proves_part(self, part: PrimExpr) -> bool:
        if isinstance(part, tir.Or):
            for first, second in ((part.a, part.b), (part.b, part.a)):
                with self.constraint_scope(negated(first)):
                    if self.can_prove(second):
                        return True
        if not isinstance(part, tir.Comparison) or not _is_scalar_integer(part.a):
            return False
        lead = self.polynomial(part.b) - self.polynomial(part.a)
        if isinstance(part, tir.EQ):
            return self.proves_zero(lead)
        if isinstance(part, tir.NE):
            indivisible = lead.content() > 1 and lead.offset % lead.content() != 0
            return indivisible or self.proves(lead - 1) or self.proves(-lead - 1)
        return all(map(self.proves, as_facts(type(part), lead)))

    def proves_zero(self, polynomial: Polynomial) -> bool:
        if not polynomial or not division.without_remainders(self, polynomial):
            return True
        return self.proves(polynomial) and self.proves(-polynomial)

    def can_prove_equal(self, a: PrimExpr | int, b: PrimExpr | int) -> bool:
        """Try to prove two indices equal. Loads in them are taken to happen at one moment."""
        left, right = tir.as_expr(a), tir.as_expr(b)
        return left is right or self.proves_zero(self.polynomial(left) - self.polynomial(right))

    def is_exact(self, expr: PrimExpr) -> bool:
        """Tell whether a scalar value is the same as it would be as index arithmetic."""
        if not expr.child_nodes:
            return self._is_exact(expr)
        return self._remembered(self._is_exact, expr)

    def _is_exact(self, expr: PrimExpr) -> bool:
        if not self._operands_are_exact(expr):
            return False
        if not _is_scalar_integer(expr) or isinstance(expr, tir.IntImm | tir.BufferLoad | tir.Call):
            return expr.dtype.lanes == 1
        low, high = self._value_bounds(self.polynomial(expr), expr.dtype)
        least, most = expr.dtype.limits
        return least <= low and high <= most

    def _operands_are_exact(self, expr: PrimExpr) -> bool:
        pending = [expr]
        while pending:
            match part := pending.pop():
                case tir.Add() | tir.Sub() | tir.Mul() if part.dtype.is_integer:
                    pending += [part.a, part.b]  # Wrapping on the way does not change the result.
                case tir.Cast(dtype="int32", value=tir.PrimExpr(dtype="int64")):
                    pending.append(part.value)
                case tir.Cast() if part.dtype is not INT64 or part.value.dtype is not INT32:
                    pass
                case tir.Let():
                    return False
                case tir.BinaryExpr() | tir.Select() | tir.Not() | tir.Cast():
                    if not all(self.is_exact(child) for child in part.children()):  # type: ignore[arg-type]
                        return False
        return True

    def _value_bounds(self, polynomial: Polynomial, dtype: DataType) -> Bounds:
        """Give limits that also use the types of variables, and that sizes are checked."""
        if dtype is not INT64:
            return polynomial_bounds(polynomial, self._atom_value_bounds)
        low: float = 0
        high: float = 0
        for monomial, coefficient in polynomial.terms.items():
            term = Polynomial({monomial: coefficient})
            least, most = polynomial_bounds(term, self._atom_value_bounds)
            if self.is_count(monomial):
                cap = LARGEST_COUNT * abs(coefficient)
                known = self.bounds(term)
                least = max(least, -cap) if math.isinf(known[0]) else least
                most = min(most, cap) if math.isinf(known[1]) else most
            low, high = low + least, high + most
        return low, high

    def is_count(self, product: Monomial) -> bool:
        """Tell whether proofs take a product to be at most `LARGEST_COUNT`, as `i * n` is.

        Its factors are sizes, or go with different loops. `CheckSizes` makes it true.
        """
        loops: set[Var] = set()
        for atom in product if len(product) > 1 else ():
            own = {var for var in atom.variables if not self.is_size(var)}
            if atom.volatile or own & loops or not all(map(self._has_ends, own)):
                return False
            low, high = self._atom_value_bounds(atom)
            if max(-low, high) > 2 * LARGEST_COUNT:
                return False
            loops |= own
        return len(product) > 1

    def is_size(self, var: Var) -> bool:
        """Tell whether a variable is one that a call holds to `LARGEST_COUNT`."""
        return var in self._sizes or isinstance(var, tir.SizeVar)

    def _has_ends(self, var: Var) -> bool:
        low, high, _ = self.var_limits.get(var, (None, None, 0))
        return low is not None and high is not None

    def _atom_value_bounds(self, atom: Atom) -> Bounds:
        known = self.atom_bounds(atom)
        if not math.isinf(known[1] - known[0]):
            return known
        if atom in self._memo.readings:
            found: Bounds = self._memo.readings[atom]
            return found
        limits = known
        match atom:
            case Compound():
                sides = (self._value_bounds(side, INT64) for side in (atom.left, atom.right))
                limits = compound_bounds(atom, *sides)
            case Variable(var=var) if self._sizes.get(var) is False:
                limits = -LARGEST_COUNT, LARGEST_COUNT
            case Variable(var=var) if self.is_size(var):
                limits = 0, LARGEST_INT32_SIZE if var.dtype is INT32 else LARGEST_COUNT
            case Variable(var=var) if var in self.var_limits:
                limits = self._stretch_value_bounds(var)
            case Variable(var=leaf) | Opaque(expr=tir.BufferLoad() | tir.Call() as leaf):
                limits = leaf.dtype.limits
        found = self._memo.readings[atom] = max(known[0], limits[0]), min(known[1], limits[1])
        return found

    def _stretch_value_bounds(self, var: Var) -> Bounds:
        low, high, _ = self.var_limits[var]
        first = INT64.limits if low is None else self._value_bounds(low, INT64)
        last = INT64.limits if high is None else self._value_bounds(high, INT64)
        if var in self._counters:  # No loop finishes more iterations: they would take days.
            return first[0], min(last[1], first[1] + LARGEST_COUNT)
        return first[0], last[1]


def _scaled_variables(extent: Polynomial) -> Iterator[Var]:
    """Yield the int64 variables that cannot be huge unless an extent is, or else is empty."""
    terms = [monomial for monomial in extent.terms if monomial]
    for atom in terms[0] if len(terms) == 1 else ():
        if isinstance(atom, Variable) and atom.var.dtype is INT64:
            yield atom.var
        elif isinstance(atom, Quotient) and 0 < (atom.right.constant or 0) <= _LONGEST_STRIDE:
            yield from _scaled_variables(atom.left)


def _is_whole_check(value: PrimExpr) -> bool:
    """Tell whether a value is a checked index, of a dtype that holds any."""
    return value.dtype is INT64 and is_call(value, "checked_index")


def _is_scalar_integer(expr: PrimExpr) -> bool:
    return expr.dtype.is_integer and expr.dtype.lanes == 1


def as_facts(relation: type[tir.Comparison], lead: Polynomial) -> list[Polynomial]:
    """Give polynomials that are all non-negative just when `a relation b`, from `lead = b - a`."""
    if relation is tir.EQ:
        return [lead, -lead]
    toward = lead if relation in (tir.LT, tir.LE) else -lead
    return [toward - 1 if relation in (tir.LT, tir.GT) else toward]

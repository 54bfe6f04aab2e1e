"""Small random loop nests, and their accesses listed one by one: the oracle for the analysis."""

import operator
from collections import namedtuple

from tirjit import tir

Event = namedtuple("Event", "node is_write cell loops")
"""One instance of a load or store. `loops` maps the enclosing loop variables to their values."""

_OPERATIONS = {
    tir.Add: operator.add,
    tir.Sub: operator.sub,
    tir.Mul: operator.mul,
    tir.FloorDiv: lambda a, b: a // b if b else 0,
    tir.FloorMod: lambda a, b: a % b if b else 0,
    tir.Min: min,
    tir.Max: max,
    tir.LT: operator.lt,
    tir.LE: operator.le,
    tir.GT: operator.gt,
    tir.GE: operator.ge,
    tir.EQ: operator.eq,
    tir.NE: operator.ne,
    tir.And: operator.and_,
    tir.Or: operator.or_,
}


def value_of(expr, values):
    if isinstance(expr, tir.IntImm):
        return expr.value
    if isinstance(expr, tir.Var):
        return values[expr]
    if isinstance(expr, tir.Cast):
        return value_of(expr.value, values)
    return _OPERATIONS[type(expr)](value_of(expr.a, values), value_of(expr.b, values))


def events(node, values):
    """Yield the accesses of a block-free statement, in the order in which they happen."""
    if isinstance(node, tir.For):
        start = value_of(node.min, values)
        for iteration in range(start, start + value_of(node.extent, values)):
            yield from events(node.body, {**values, node.loop_var: iteration})
    elif isinstance(node, tir.IfThenElse):
        branch = node.then_case if value_of(node.condition, values) else node.else_case
        if branch is not None:
            yield from events(branch, values)
    elif isinstance(node, tir.BufferLoad | tir.BufferStore):
        is_write = isinstance(node, tir.BufferStore)
        if is_write:
            yield from events(node.value, values)
        cell = tuple(value_of(index, values) for index in node.indices)
        yield Event(node, is_write, cell, values)
    else:
        for child in node.children():
            yield from events(child, values)


class RandomNest:
    """Loops round loads and stores of one buffer. Sizes, indices and guards may use `size`."""

    def __init__(self, random, symbolic):
        self.random, self.symbolic = random, symbolic
        self.size = tir.SizeVar("n", "int64")
        self.buffer = tir.decl_buffer((999,) * random.choice((1, 2)), "float32", "X")
        self.loops = []
        self.body = self._nest([], random.choice((1, 2, 2, 3)))

    def _number(self):
        use_size = self.symbolic and self.random.random() < 0.4
        return self.size if use_size else tir.const(self.random.randint(1, 4), "int64")

    def _digits(self, loops):
        """Combine loops as split and fuse would, often wrongly."""
        total = tir.const(0, "int64")
        for loop in loops:
            radix = loop[1] if self.random.random() < 0.7 else self._number()
            total = total * radix + (
                loop[0] if self.random.random() < 0.85 else radix - 1 - loop[0]
            )
        return total

    def _indices(self, loops):
        random = self.random
        chosen = [loop for loop in loops if random.random() < 0.85]
        cut = random.randint(0, len(chosen))
        if self.buffer.ndim == 1:
            indices = [self._digits(chosen)]
        elif random.random() < 0.5:
            indices = [self._digits(chosen[:cut]), self._digits(chosen[cut:])]
        else:
            total, radix = self._digits(chosen), self._number()
            indices = [total // radix, total % (radix if random.random() < 0.8 else self._number())]
        changes = [lambda e: e + 1, lambda e: e * 2, lambda e: e // 2, lambda e: tir.min(e, 2)]
        return [random.choice(changes)(e) if random.random() < 0.15 else e for e in indices]

    def _guarded(self, statement, loops):
        random = self.random
        if random.random() < 0.65:
            return statement
        compare = random.choice((operator.lt, operator.lt, operator.ge, operator.eq, operator.ne))
        part = self._digits(random.sample(loops, random.randint(1, len(loops))))
        return tir.IfThenElse(compare(part, self._number() - random.randint(0, 1)), statement)

    def _nest(self, outer, depth, usual=None):
        random = self.random
        if depth == 0:
            usual = usual or self._indices(outer)
            written, read = (usual if random.random() < 0.6 else self._indices(outer) for _ in "wr")
            value = tir.BufferLoad(self.buffer, read) if random.random() < 0.7 else tir.const(1.0)
            return self._guarded(tir.BufferStore(self.buffer, value, written), outer)
        var = tir.Var(f"i{len(self.loops)}", "int64")
        extent = self._number() * random.choice((1, 1, 1, 2))
        self.loops.append(var)
        loops = [*outer, (var, extent)]
        if outer and random.random() < 0.1:
            extent = outer[-1][0] + 1
        usual = self._indices(loops) if depth == 1 else None
        parts = [self._nest(loops, depth - 1, usual)]
        if random.random() < 0.5:
            parts.append(self._nest(loops, random.randint(0, depth - 1), usual))
        body = tir.SeqStmt(parts) if len(parts) > 1 else parts[0]
        return tir.For(var, random.choice((0, 0, 0, 0, 1)), extent, tir.ForKind.SERIAL, body)

    def runs(self):
        """List the events for each of some sizes."""
        return [
            list(events(self.body, {self.size: n})) for n in (range(4) if self.symbolic else [0])
        ]

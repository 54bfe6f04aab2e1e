"""Random kernels in plain loops, on integers: some are sums and maps, and some only look so."""

import random

__all__ = ["RandomLoops"]


def indented(lines):
    return [f"    {line}" for line in lines]


class RandomLoops:
    """`source` is the script, and `sizes` gives values to its sizes. All accesses are in bounds."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.count = 0
        values = {"m": rng.choice([0, 1, 2, 3, 5]), "n": rng.choice([0, 1, 2, 4, 9, 17])}
        symbolic = rng.choice(["", "", "m", "n", "mn"])
        self.sizes = {name: values[name] for name in symbolic}
        head = [f"{e} = {'T.int64()' if e in symbolic else values[e]}" for e in values]
        head += ['D = T.match_buffer(d, (m, n), "int32")']
        head += [f'{e} = T.match_buffer({e.lower()}, (m + n + 3,) * 2, "int32")' for e in "ABC"]
        head += [f'{e} = T.alloc_buffer((1,), "int32")' for e in "st"]
        body = [line for _ in range(rng.choice([1, 1, 2, 3])) for line in self.loop([], set())]
        lines = ["@T.prim_func", "def f(d: T.handle, a: T.handle, b: T.handle, c: T.handle):"]
        self.source = "\n".join(lines + indented(head + body))

    def loop(self, loops, scalars):
        """`scalars` are those that are sure to have been written."""
        self.count += 1
        var, rng = f"i{self.count}", self.rng
        ranges = ["m", "n", "m", "n", "1, n", "1, n - 1", "2", *loops[-1:]]
        body = self.statements([*loops, var], set(scalars))
        return [f"for {var} in range({rng.choice(ranges)}):", *indented(body)]

    def statements(self, loops, scalars):
        rng, lines = self.rng, []
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            kinds = [self.store] * 2 + [self.loop, self.total] * (3 - len(loops)) * 2
            lines += rng.choice([*kinds, self.branch, self.named, self.scalar])(loops, scalars)
        return lines

    def cell(self, loops, names="BC"):
        rng = self.rng
        indices = loops[-2:] if len(loops) > 1 and rng.random() < 0.6 else None
        indices = indices or [rng.choice([*loops, *loops, "0"]) for _ in range(2)]
        indices = [each + " + 1" * (rng.random() < 0.1) for each in indices]
        return f"{rng.choice(names)}[{', '.join(indices)}]"

    def value(self, loops, scalars):
        def leaf():
            cell = self.cell(loops, "AAAAAABC")
            return self.rng.choice([cell, cell, *sorted(scalars)])

        return self.rng.choice([leaf(), f"{leaf()} * {leaf()}", f"{leaf()} - {leaf()} + 3"])

    def store(self, loops, scalars):
        target = self.rng.choice([self.cell(loops)] * 3 + sorted(e for e in scalars if "[" in e))
        return [f"{target} {self.rng.choice(['=', '+='])} {self.value(loops, scalars)}"]

    def scalar(self, loops, scalars):
        line = f"{(name := self.rng.choice(['s[0]', 't[0]']))} = {self.value(loops, scalars)}"
        scalars.add(name)
        return [line]

    def named(self, loops, scalars):
        self.count += 1
        line = f"x{self.count} = {self.value(loops, scalars)}"
        scalars.add(f"x{self.count}")
        return [line, *self.store(loops, scalars)]

    def branch(self, loops, scalars):
        rng = self.rng
        test = rng.choice(
            [f"{loops[-1]} > 0", f"{loops[0]} != {loops[-1]}", self.cell(loops) + " > 0"]
        )
        first = self.statements(loops, set(scalars)) if rng.random() < 0.3 else None
        first = first or [f"{self.cell(loops)} = {self.value(loops, scalars)}"]
        other = rng.choice([[], [f"{self.cell(loops)} = 7"]])
        return [f"if {test}:", *indented(first), *["else:"] * len(other), *indented(other)]

    def total(self, loops, scalars):
        self.count += 1
        var, rng = f"k{self.count}", self.rng
        target = rng.choice(["s[0]", "t[0]", self.cell(loops)])
        term = self.value([*loops, var], scalars - {target})
        update = rng.choice([f"{target} += {term}", f"{target} = T.max({target}, {term})"])
        lines = [f"{target} = {rng.choice([0, 0, 5])}", f"for {var} in range({rng.choice('mn')}):"]
        scalars.update({target} & {"s[0]", "t[0]"})
        return [*lines, f"    {update}", *rng.choice([[], [f"{self.cell(loops)} = {target} * 2"]])]

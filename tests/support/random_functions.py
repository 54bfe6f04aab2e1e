"""Random kernels in the form of whole functions, with the attribute `tirjit.plain_loops`."""

from .random_loops import RandomLoops, indented

__all__ = ["RandomFunction"]


class RandomFunction(RandomLoops):
    """It adds scalars of a loop's own, `while`, checks, temporaries, swaps and joint reductions."""

    def __init__(self, seed):
        super().__init__(seed)
        attribute = '\n    T.func_attr({"tirjit.plain_loops": 1})\n'
        self.source = self.source.replace("):\n", f"):{attribute}", 1)

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def statements(self, loops, scalars):
        kinds = [self.own_scalar, self.rounds, self.checks, self.temporaries, *[self.totals] * 3]
        if len(loops) > 2 or self.count > 8 or self.rng.random() < 0.4:
            return super().statements(loops, scalars)
        return self.rng.choice(kinds)(loops, scalars)

    def own_scalar(self, loops, scalars):
        name = self.fresh("c")
        lines = [
            f'{name} = T.decl_buffer((), "int32")',
            f"{name}[()] = {self.value(loops, scalars)}",
        ]
        inside = self.loop(loops, {*scalars, f"{name}[()]"})
        return [*lines, *inside, f"{self.cell(loops)} = {name}[()]"]

    def rounds(self, loops, scalars):
        name = self.fresh("w")
        lines = [f'{name} = T.decl_buffer((), "int32")', f"{name}[()] = {self.cell(loops)} % 3"]
        body = [f"{name}[()] -= 1", *self.statements(loops, set(scalars))]
        return [*lines, f"while {name}[()] > 0:", *indented(body)]

    def checks(self, loops, scalars):
        name = self.fresh("j")
        index = self.rng.choice(
            [f'T.Cast("int64", {self.cell(loops)} % 2)', f"T.int64(1) + {loops[-1]}"]
        )
        return [
            f'with T.Assert({self.cell(loops)} != 123456789, "unlikely"):',
            "    pass",
            f'{name} = T.call_intrin("int64", "tir.checked_index", {index}, m + n + 2, "A", 0)',
            *self.statements([*loops, name], set(scalars)),
        ]

    def temporaries(self, loops, scalars):
        u, v, first, second = map(self.fresh, "uvii")
        lines = [f'{each} = T.alloc_buffer((n,), "int32")' for each in (u, v)]
        lines += [f"for {first} in range(n):"]
        lines += indented(f"{e}[{first}] = {self.value([*loops, first], scalars)}" for e in (u, v))
        lines += [f"T.evaluate(T.swap_buffers({u}, {v}))"] * self.rng.choice([0, 1])
        lines += [f"for {second} in range(n):"]
        lines += [f"    {self.cell([*loops, second])} += {u}[{second}] - {v}[n - 1 - {second}] * 2"]
        return [f'with T.block("{self.fresh("scope")}"):', *indented(lines)]

    def totals(self, loops, scalars):
        rng, var, name = self.rng, self.fresh("k"), self.fresh("x")
        inner, cells = [*loops, var], sorted(each for each in scalars if "[" in each)
        targets = [self.cell(loops), self.cell(loops), f"B[{loops[-1]}, 0]", f"B[{loops[-1]}, 1]"]
        lines = [f"{name} = {self.value(inner, set())}"]
        for _ in range(rng.choice([1, 1, 2, 3])):
            total, term = rng.choice(targets + cells), rng.choice([name, self.value(inner, {name})])
            updates = [
                f"{total} += {term}",
                f"{total} -= {term}",
                f"{total} = T.min({total}, {term})",
            ]
            update, other = rng.choice(updates), ["else:", f"    {rng.choice(updates)}"]
            test = rng.choice([f"{name} > 0", f"{var} != {loops[-1]}"])
            branch = [f"if {test}:", f"    {update}", *rng.choice([[], other])]
            lines += rng.choice([[update], [update], branch])
        return [f"for {var} in range({rng.choice(['m', 'n', 'n', loops[-1]])}):", *indented(lines)]

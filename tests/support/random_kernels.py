"""Random kernels of a few stages, with labels, regions and domains that may all be wrong.

No kernel leaves a buffer's bounds or reads a cell of a temporary before it is written. On small
whole numbers, their sums are exact in any order.
"""

from typing import NamedTuple

__all__ = ["RandomKernel"]

DTYPES = ["float32"] * 6 + ["int32", "int32", "int64", "int8", "float64", "float16", "bfloat16"]


class Extent(NamedTuple):
    """A size, `m` or `n`, and a margin. Without a size it is a constant."""

    size: str
    margin: int = 0

    def __str__(self):
        return f"({self.size} + {self.margin})" if self.size else str(self.margin)


class Tensor(NamedTuple):
    name: str
    shape: tuple

    def at(self, indices):
        return f"{self.name}[{', '.join(indices) or '()'}]"


def indented(lines):
    return [f"    {line}" for line in lines]


class RandomKernel:
    """`source` is the script, and `sizes` gives values to those of its sizes that are symbolic."""

    def __init__(self, rng):
        self.rng, self.dtype = rng, rng.choice(DTYPES)
        self.parameters = [
            Tensor("A", (Extent("m"), Extent("n"))),
            Tensor("W", (Extent("m", 2), Extent("n", 2))),
        ]
        self.tensors, self.temporaries = list(self.parameters), []
        self.reduced, self.blocks = set(), 0
        stages = [self.elementwise] * 5 + [self.reduction] * 4 + [self.padding] * 2
        stages += [self.recurrence, self.update, self.update, self.nested, self.siblings]
        stages += [self.matmul, self.matmul, self.argmax]
        body, count = [], rng.choice([1, 2, 2, 3, 3, 4])
        for number in range(count):
            self.is_last = number == count - 1
            body += rng.choice(stages)()

        values = {"m": rng.choice([1, 2, 3, 4, 4, 5, 6]), "n": rng.choice([2, 4, 5, 6, 7, 8, 9])}
        if self.chance(0.08):  # Longer than a vector.
            values = {"m": rng.choice([1, 2]), "n": rng.choice([16, 17, 19])}
        symbolic = rng.choice(["", "", "", "", "m", "n", "mn"])
        # An init that runs for no iteration leaves its cell undefined, so such sizes are not 0.
        self.sizes = {
            size: rng.choice([int(size in self.reduced), 1, *[values[size]] * 4])
            for size in symbolic
        }
        index_type = rng.choice(["int32", "int64"])
        head = [f"{size} = T.{index_type}()" for size in symbolic]
        head += [f"{size} = T.meta_var({values[size]})" for size in "mn" if size not in symbolic]
        for name, shape in self.parameters:
            head.append(f"{name} = T.match_buffer({name.lower()}_, {self.declared(shape)})")
        head += [f"{name} = T.alloc_buffer({self.declared(s)})" for name, s in self.temporaries]
        handles = ", ".join(f"{name.lower()}_: T.handle" for name, _ in self.parameters)
        self.source = "\n".join(["@T.prim_func", f"def main({handles}):", *indented(head + body)])

    def chance(self, share):
        return self.rng.random() < share

    def declared(self, shape):
        return f"[{', '.join(map(str, shape))}], '{self.dtype}'"

    def number(self, value):
        return f"T.{self.dtype}({value})"

    # Tensors and their cells.

    def source_tensor(self):
        """Mostly the latest, so that the stages form a chain."""
        matrices = [each for each in self.tensors if len(each.shape) == 2]
        return matrices[-1] if self.chance(0.7) else self.rng.choice(matrices)

    def new_tensor(self, shape):
        tensor = Tensor(f"X{len(self.parameters) + len(self.temporaries)}", tuple(shape))
        (self.parameters if self.is_last or self.chance(0.15) else self.temporaries).append(tensor)
        return tensor

    def axes_over(self, tensor):
        extents = [Extent(size, self.rng.randint(0, margin)) for size, margin in tensor.shape]
        return dict(zip("ij", extents[:: -1 if self.chance(0.15) else 1], strict=True))

    def index(self, extent, axes):
        """Give an index that stays within an extent, or None if the axes allow none."""
        fits = [v for v, e in axes.items() if e.size == extent.size and e.margin <= extent.margin]
        if not fits:
            return str(self.rng.randrange(extent.margin)) if extent.margin else None
        var = self.rng.choice(fits)
        slack = extent.margin - axes[var].margin
        windows = [v for v, e in axes.items() if not e.size and e.margin <= slack + 1]
        if windows:
            return f"{var} + {windows[0]}"
        if self.chance(0.8):
            return f"{var} + {self.rng.randint(0, slack)}"
        odd = [f"{extent} - 1 - {var}"] * 3 + [f"{var} // 2", f"{var} // 2 * 2", "0"]
        odd += [f"({var} * 2 + 1) % {extent}", f"T.min({var} + 1, {extent} - 1)"]
        datum = f"T.max(T.min(W[{var} % 2, 1], {self.number(4)}), {self.number(0)})"
        odd += [f"T.max({var} - 1, 0)", f"T.Cast('int32', {datum}) % {extent}"]
        return self.rng.choice(odd)

    def load(self, axes, tensor=None):
        for each in [tensor] if tensor else self.rng.sample(self.tensors, len(self.tensors)):
            indices = [self.index(extent, axes) for extent in each.shape]
            if None not in indices:
                return each.at(indices)
        return self.number(1)

    def value(self, axes, tensor):
        value = self.load(axes, tensor)
        for _ in range(self.rng.choice([0, 1, 1, 2])):
            other = self.load(axes, self.rng.choice([tensor, None]))
            position = f"T.Cast('{self.dtype}', {self.rng.choice(list(axes))})"
            forms = [f"({value} + {other})"] * 3 + [
                f"({value} - {other})",
                f"({value} + {position})",
            ]
            forms += [f"T.max({value}, {other})", f"({value} * {self.number(2)})"]
            forms += [f"T.if_then_else({other} > {self.number(0)}, {value}, {self.number(3)})"]
            value = self.rng.choice(forms)
        return value

    def cell(self, tensor, axes):
        pairs = zip(axes, tensor.shape, strict=False)
        return tensor.at(f"{e} - 1 - {v}" if self.chance(0.06) else v for v, e in pairs)

    # Blocks and loops.

    def block(self, axes, body, init=(), where=None, labelled_as_reduced="kr", in_order=False):
        self.blocks += 1
        head = []
        for var, extent in axes.items():
            domain = self.rng.choice([1, 2, f"{extent} + 3"]) if self.chance(0.04) else extent
            backwards = var in "ij" and not in_order and self.chance(0.04)
            binding = f"{extent} - 1 - {var}_" if backwards else f"{var}_"
            kind = "reduce" if var in labelled_as_reduced else "spatial"
            head.append(f"{var} = T.axis.{kind}({domain}, {binding})")
        head += [f"T.where({where})"] if where else []
        if self.chance(0.08):
            region = self.rng.choice(["", "A[0, 0]", "W[0:2, 0:2]"])
            head.append(f"T.{self.rng.choice(['reads', 'writes'])}({region})")
        head += ["with T.init():", *indented(init)] if init else []
        return [f"with T.block('b{self.blocks}'):", *indented(head + body)]

    def loops(self, axes, body):
        for var, extent in reversed(axes.items()):
            if self.chance(0.03):
                body = [f"{var}_ = T.meta_var({var}_from - 2)", *body]
                body = [f"for {var}_from in range(2, {extent} + 2):", *indented(body)]
            else:
                body = [f"for {var}_ in range({extent}):", *indented(body)]
        return body

    def nest(self, axes, body, init=(), **options):
        order = self.rng.sample(list(axes), len(axes)) if self.chance(0.15) else axes
        return self.loops({v: axes[v] for v in order}, self.block(axes, body, init, **options))

    def defined(self, axes, value):
        """Give the store that fills a new tensor."""
        self.tensors.append(result := self.new_tensor(axes.values()))
        return f"{self.cell(result, axes)} = {value}"

    # Stages.

    def elementwise(self):
        axes = self.axes_over(source := self.source_tensor())
        value, other, tested = (self.value(axes, source) for _ in range(3))
        body = [self.defined(axes, value)]
        if self.chance(0.15):
            test = self.rng.choice([f"{tested} > {self.number(0)}", "j % 3 == 0", "i < j"])
            otherwise = f"{body[0].partition(' = ')[0]} = {other}"
            body = [f"if {test}:", *indented(body), "else:", *indented([otherwise])]
        return self.nest(axes, body)

    def padding(self):
        source = self.source_tensor()
        axes = {v: Extent(e.size, e.margin + 2) for v, e in zip("ij", source.shape, strict=True)}
        inside = " and ".join(f"1 <= {var} and {var} < {e} - 1" for var, e in axes.items())
        value = f"T.if_then_else({inside}, {source.name}[i - 1, j - 1], {self.number(0)})"
        return self.nest(axes, [self.defined(axes, value)])

    def accumulated(self, kept, reduced, term):
        self.reduced |= {extent.size for extent in reduced.values() if not extent.margin}
        self.tensors.append(result := self.new_tensor(kept.values()))
        cell = self.cell(result, kept)
        updates = [f"{cell} + {term}"] * 5 * ("16" not in self.dtype)  # Halves would round.
        updates += [f"T.max({cell}, {term})", f"T.min({term}, {cell})", f"{term} - {cell}"]
        init = [f"{cell} = {self.number(self.rng.choice([0, 0, 0, 1, -5]))}"]
        where = self.rng.choice(["k_ < 3", "k_ % 2 == 0"]) if self.chance(0.1) else None
        body = [f"{cell} = {self.rng.choice(updates)}"]
        return self.nest(kept | reduced, body, init, where=where)

    def reduction(self):
        i, j = self.axes_over(source := self.source_tensor()).values()
        kept, reduced = self.rng.choice(
            [({"i": i}, {"k": j})] * 3
            + [({"i": i, "j": j}, {"k": Extent("", self.rng.choice([2, 3]))})] * 3
            + [({}, {"k": i, "r": j})]
        )
        return self.accumulated(kept, reduced, self.value(kept | reduced, source))

    def matmul(self):
        source = self.source_tensor()
        i, k = source.shape
        j = Extent("m" if k.size == "n" else "n")
        right = self.load({"j": j, "k": k}, self.parameters[k.margin > 0])
        return self.accumulated({"i": i, "j": j}, {"k": k}, f"{source.name}[i, k] * {right}")

    def argmax(self):
        source = self.source_tensor()
        axes = dict(zip("ik", source.shape, strict=True))
        self.reduced.add(axes["k"].size)
        self.tensors += (pair := [self.new_tensor([axes["i"]]) for _ in range(2)])
        (place, best), value = (each.at("i") for each in pair), source.at("ik")
        keeps = f"{best} {self.rng.choice(['>=', '>'])} {value}"
        body = [
            f"new_place: T.{self.dtype} = T.Select({keeps}, {place}, T.Cast('{self.dtype}', k))",
            f"new_best: T.{self.dtype} = T.Select({keeps}, {best}, {value})",
            f"{place} = new_place",
            f"{best} = new_best",
        ]
        return self.nest(
            axes, body, [f"{place} = {self.number(-1)}", f"{best} = {self.number(-99)}"]
        )

    def recurrence(self):
        axes = self.axes_over(source := self.source_tensor())
        value = self.value(axes, source)
        self.tensors.append(result := self.new_tensor(axes.values()))
        test, earlier = self.rng.choice(
            [
                ("i > 0", "i - 1, j"),
                ("j > 1", "i, j - 2"),
                ("i > 0 and j > 0", "i - 1, j - 1"),
                (f"i > 0 and j + 1 < {axes['j']}", "i - 1, j + 1"),
            ]
        )
        carried = f"T.if_then_else({test}, {result.name}[{earlier}], {self.number(0)})"
        body = [f"{result.name}[i, j] = {carried} + {value}"]
        return self.loops(axes, self.block(axes, body, in_order=True))

    def update(self):
        """Change a tensor in place: all of it, a triangle, a stride, or one cell many times."""
        matrices = [each for each in self.parameters if len(each.shape) == 2]
        target = self.rng.choice(matrices) if self.is_last else self.source_tensor()
        axes = dict(zip("ij", target.shape, strict=True))
        cell = self.load(axes, target) if self.chance(0.4) else target.at("ij")
        value = self.value(axes, self.source_tensor())
        old = self.rng.choice([f"{cell} + ", f"{self.load(axes, target)} - ", ""])
        if "16" in self.dtype and old.endswith("+ "):
            old = ""
        body, extents = [f"{cell} = {old}{value}"], dict(axes)
        where = self.rng.choice([None, None, None, "j_ <= i_", "j_ % 2 == 0", "1 <= i_ and j_ < 3"])
        if self.chance(0.25):
            extents["j"] = f"T.min(i_ + 1, {axes['j']})"
        labels = self.rng.choice(["", "", "", "j"])
        return self.loops(extents, self.block(axes, body, where=where, labelled_as_reduced=labels))

    def nested(self):
        """A block for each row, which holds the blocks of its cells and maybe a row of its own."""
        axes = self.axes_over(source := self.source_tensor())
        rows, columns = {"i": axes["i"]}, {"j": axes["j"]}
        value, inside = self.value(axes, source), []
        if self.chance(0.6):
            row = Tensor(f"Row{self.blocks}", (axes["j"],))
            inside.append(f"{row.name} = T.alloc_buffer({self.declared(row.shape)})")
            inside += self.nest(columns, [f"{self.cell(row, columns)} = {value}"])
            value = f"{self.load(columns, row)} + {self.load(axes)}"
        if self.chance(0.3):
            self.tensors.append(result := self.new_tensor(axes.values()))
            window, whole = f"Window{self.blocks}", f"{result.name}[i, 0:{axes['j']}]"
            inside.insert(0, f"{window} = T.match_buffer({whole}, {self.declared([axes['j']])})")
            store = f"{window}[j] = {value}"
        else:
            store = self.defined(axes, value)
        return self.nest(rows, inside + self.nest(columns, [store]))

    def siblings(self):
        """Two blocks under one loop."""
        axes = self.axes_over(source := self.source_tensor())
        columns, value = {"j": axes["j"]}, self.value(axes, source)
        self.tensors.append(first := self.new_tensor(axes.values()))
        second = self.defined(axes, f"{first.name}[i, {self.index(axes['j'], columns)}]")
        body = []
        for store in (f"{first.name}[i, j] = {value}", second):
            body += self.loops(columns, self.block(axes, [store], in_order=True))
        return self.loops({"i": axes["i"]}, body)

"""Grow a function a statement at a time, keeping those that pass the screen.

A variable keeps its dtype and rank through a loop or a branch. The exception is a running total,
which starts as a Python number.
"""

import contextlib
import itertools
import random
import re
from functools import partial

import numpy as np

from . import arguments, screen
from .arguments import weighted
from .cases import INDENT, RETURN, Case
from .expressions import Expressions, TooDeep
from .screen import Unfit, require

_SHIFTS = [
    ("1:", ":-1"),
    (":-1", "1:"),
    ("1:-1", "2:", ":-2"),
    (":", "::-1"),
    ("2:", ":-2", "1:-1"),
]
_RANGES = ["{n}"] * 5 + ["1, {n}", "1, {n} - 1", "{n} - 1", "{n} - 1, -1, -1", "0, {n}, 2"]
_RANGES += ["{n} - 1, 0, -2", "2", "3", "4"]
_MOVING_RANGES = ["{i}", "{i} + 1", "{i}, {n}", "{i} + 1, {n}", "{i}, -1, -1", "{n} - 1, {i}, -1"]
_MOST_EXTRA = 60
"""Statements beyond those planned, which blocks and exits ask for."""
_TOTAL_DTYPES = ("int32", "int64", "float32", "float64", "complex64", "complex128")


class Draft(Expressions):
    def __init__(self, rng):
        parameters, names, self.calls = arguments.draw(rng)
        super().__init__(rng, names)
        self.lines = [f"def f({', '.join(parameters)}):"]
        self.depth = 1
        self.loops = 0
        self.left = rng.randint(3, 12)
        self.numbers = itertools.count()
        self.totals = {}
        """For each running total in progress, its first value and the type of its terms."""
        self.helpers = []
        """The text of a call of each helper."""
        self.extra_results = []
        """Variables that are returned, and that no later statement reads."""
        self.emit()

    def fresh(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def emit(self, *lines, deeper=0):
        """Append lines, run the function, and keep the variables that reach its end."""
        self.lines += [INDENT * self.depth + line for line in lines]
        self.depth += deeper
        runs = screen.run([*self.lines, INDENT * self.depth + "_probe(locals())"], self.calls)
        frames = [screen.namespace() | variables for _, variables in runs if variables]
        require(frames)
        self.set_frames(frames)

    def bind(self, prefix, text):
        self.emit(f"{(name := self.fresh(prefix))} = {text}")
        require(np.isscalar(self.value(name)) or self.rank(name))
        self.names.append(name)
        return name

    def _state(self):
        copied = {k: v.copy() for k, v in vars(self).items() if isinstance(v, list | dict)}
        return vars(self) | copied

    def statement(self, table=None):
        if self.left < -_MOST_EXTRA:
            raise TooDeep
        for _ in range(12):
            state = self._state()
            try:
                self.left -= 1
                return weighted(self.rng, table or self._choices())()
            except Unfit:
                vars(self).update(state)
        raise Unfit

    def _choices(self):
        top, nests = self.depth == 1, self.depth < 4 and self.left > 0
        return {
            lambda: self.bind("u", self.array(2)): 5 if top else 1.5,
            lambda: self.bind("v", self.view()): 2.5 if top else 1,
            lambda: self.bind("s", self.scalar(2)): 1.5,
            lambda: self.emit(self.write()): 8,
            self.rebind: 2 if top else 4,
            self.swap: 0.3 if top else 2,
            self.add_to_total: 6 * bool(self.totals),
            self.leave: 3.5 if self.loops else 0.3 if top else 1,
            self.for_loop: nests * (4 if top else 2),
            self.while_loop: nests * (1 if top else 0.3),
            self.branch: nests * 2,
            self.container: top * 0.7,
            self.define_helper: top * 0.8,
            self.call_helper: 2 * bool(self.helpers),
            self.hand_back: 0.3,
            self.rounded_result: top * 0.8,
        }

    def _storable(self, text, target, in_place):
        """Cast a value that NumPy would refuse to store."""
        source, dtype = self.type(text)[1], self.type(target)[1]
        if dtype.kind != "c":
            text = self.real(text)
        if not in_place or np.can_cast(source, dtype, "same_kind"):
            return text
        if isinstance(self.value(text), np.ndarray | np.generic):
            return f"{text}.astype(np.{dtype.type.__name__})"
        return f"{'bool' if dtype.kind == 'b' else 'int'}({text})"

    def _store(self, target, value=None):
        value = value or self.operand(target, 2)
        require(value != target)
        if self.chance(0.55):
            whole = "" if target.endswith("]") and target not in self.names else None
            whole = self.pick("[:]", "[...]") if whole is None else whole
            return f"{target}{whole} = {self._storable(value, target, False)}"
        operators = {"b": "|&^", "i": "++--*^", "u": "++-*|"}.get(self.kind(target), "++--*")
        whole = "[...]" if target.endswith((")", ".T")) else ""
        return f"{target}{whole} {self.pick(*operators)}= {self._storable(value, target, True)}"

    def _shifted_store(self):
        array = self.array_name()
        source = array if self.chance(0.7) else self.partner(array)
        before = self.pick("", "", "..., ", "1:-1, " * (self.rank(array) > 1))
        target, *reads = self.pick(*_SHIFTS)
        value = " + ".join(f"{source}[{before}{read}]" for read in reads)
        value = f"({value})" if len(reads) > 1 else value
        value = self.elementwise(value, 0) if self.chance(0.4) else value
        return self._store(f"{array}[{before}{target}]", value)

    def _triangular_store(self):
        """Use slices whose bounds move together, as in `x[i] -= a[i, :i] @ x[:i]`."""
        span = self.pick(":{}", ":{}", "{}:", "{} + 1:", ":{} + 1").format(self.integer())

        def part():
            array = self.array_name()
            parts = [self.position(array, axis) for axis in range(self.rank(array))]
            parts[self.axis(array)] = span
            return f"{array}[{', '.join(parts)}]"

        if self.chance(0.5):
            return self._store(part(), f"({part()} {self.pick(*'*+-')} {self.scalar(0)})")
        total = self.pick("({} @ {})", "np.dot({}, {})", "({} * {}).sum()")
        return self._store(self.element(), total.format(part(), part()))

    def _out(self):
        target = self.place()
        x = self._storable(self.partner(target), target, True)
        y = self._storable(self.operand(target, 1), target, True)
        where = f", where={self.mask(target)}" if self.chance(0.2) else ""
        if self.chance(0.15):
            return self.pick("np.negative({}, out={})", "np.cumsum({}, 0, out={})").format(
                x, target
            )
        name = self.pick("add", "subtract", "multiply", *["maximum"] * (self.kind(target) != "c"))
        return f"np.{name}({x}, {y}, out={target}{where})"

    def _scatter(self):
        array = self.array_name()
        indices = self.indices(array, 0)
        value = self._storable(self.operand(f"{array}[{indices}]", 0), array, True)
        return f"np.add.at({array}, {indices}, {value})"

    def write(self):
        forms = {
            lambda: self._store(self.place()): 5,
            lambda: self._store(self.element()): 7 if self.counters else 1.5,
            lambda: self._store(self.selection()): 3,
            self._shifted_store: 2,
            self._triangular_store: 8 * bool(self.counters),
            self._out: 1.5,
            self._scatter: 0.3,
        }
        return weighted(self.rng, forms)()

    def variable(self, names):
        return self.recent([name for name in names if name not in self.counters])

    def rebind(self):
        name = self.variable(self.names)
        value = self.elementwise(name, 1)
        if self.rank(name) and self.chance(0.25):
            chosen = f"{name} if {self.condition(0)} else {(other := self.partner(name))}"
            require(self.type(other) == self.type(name))
            value = self.pick(other, chosen, f"{name}[{self.slice()}]", f"{name}.T")
        has_returned = any(line.endswith(RETURN) for line in self.lines)
        if self.depth > 1 or has_returned or not name.isidentifier():
            require(self.type(value) == self.type(name))
        elif self.type(value) != self.type(name):
            self.helpers = []  # Their branches were given equal types for the old one.
        require(np.isscalar(self.value(value)) or self.rank(value))
        self.emit(f"{name} = {value}")

    def swap(self):
        x = self.variable(self.array_names())
        y = self.variable([n for n in self.names if n != x and self.type(n) == self.type(x)])
        require(self.shapes(x) == self.shapes(y) or self.chance(0.2))
        self.emit(f"{x}, {y} = {y}, {x}")

    def add_to_total(self):
        name, term = self.pick(*self.totals), self.scalar(self.pick(0, 1, 2))
        first, term_type = self.totals[name]
        kind, dtype, _ = total_type = self.type(f"{first} + {term}")
        require(term_type in (None, self.type(term)) and dtype.name in _TOTAL_DTYPES)
        require(kind is self.type(first)[0] or issubclass(kind, np.generic))
        self.totals[name] = first, self.type(term)
        forms = ["{0} += {1}", "{0} += {1}", "{0} -= {1}", "{0} = {1} - {0}"]
        if total_type == self.type(term) and dtype.kind != "c":
            forms.append("{0} = max({0}, {1})")
        self.emit(self.pick(*forms).format(name, term))

    def leave(self):
        condition = self.condition(1)
        if self.totals and self.chance(0.3):
            condition = f"{self.pick(*self.totals)}.real > {self.pick(1, 3, 6)}"
        exits = ["break", "break", "continue", "continue"] * bool(self.loops)
        self.emit(f"if {condition}:", INDENT + self.pick(RETURN, *exits))
        self.statement()

    @contextlib.contextmanager
    def _total(self):
        """Now and then, start a running total that the block inside may add to."""
        if self.depth > 1 or self.chance(0.5):
            yield
            return
        name, first = self.fresh("total"), self.pick("0", "0.0", "0.0", "1")
        self.emit(f"{name} = {first}")
        self.totals[name] = first, None
        yield
        _, term_type = self.totals.pop(name)
        require(term_type)
        # While it may still be a Python number, its type would leak into what is computed from it.
        is_settled = all(isinstance(value, np.generic) for value in self.values(name))
        is_python = not issubclass(term_type[0], np.generic)
        (self.names if is_settled or is_python else self.extra_results).append(name)

    def _is_unread(self, name):
        """Tell whether the last line that mentions the variable binds it."""
        last = [line for line in self.lines if re.search(rf"\b{name}\b", line)][-1]
        return bool(re.match(rf"\s*(for [\w, ]*\b{name}\b|{name} = )", last))

    def _use(self, name):
        """Store a block's variable where it outlives the block, so that it is not dead code."""
        if self.rank(name) and self.chance(0.6):
            target, value = self.partner(name), name
        else:
            target, value = self.element(), name + ".sum()" * bool(self.rank(name))
        require(name not in target)
        self.emit(self._store(target, value))

    def _block(self, header, *first, names=(), counters=(), is_loop=True):
        outside = list(self.names), list(self.counters), self.loops
        self.emit(header, *(INDENT + line for line in first), deeper=1)
        self.names += [*names, *counters]
        self.counters += counters
        self.loops += is_loop
        for _ in range(max(1, min(self.left, self.pick(1, 2, 2, 3, 4)))):
            self.statement()
        for name in self.names[len(outside[0]) :]:
            if name not in counters and self._is_unread(name):
                with contextlib.suppress(Unfit):
                    self.statement({partial(self._use, name): 1})
        self.names, self.counters, self.loops = outside
        self.depth -= 1

    def for_loop(self):
        array, i, roll = self.array_name(), self.fresh("i"), self.rng.random()
        with self._total():
            if roll < 0.7:
                size = self.pick(f"len({array})", f"{array}.shape[{self.axis(array)}]")
                if self.chance(0.6 if self.counters else 0.12):
                    bounds = self.pick(*_MOVING_RANGES).format(n=size, i=self.integer())
                else:
                    bounds = self.pick(*_RANGES).format(n=size)
                self._block(f"for {i} in range({bounds}):", counters=[i])
            else:
                p, q, rows = self.fresh("p"), self.fresh("q"), self.place()
                boxes = [name.partition("[")[0] for name in self.names if name.endswith("[0]")]
                if boxes and self.chance(0.5):
                    rows = self.pick(*boxes)
                if roll < 0.8:
                    self._block(f"for {p} in {rows}:", names=[p])
                elif roll < 0.9:
                    self._block(f"for {i}, {p} in enumerate({rows}):", names=[p], counters=[i])
                else:
                    self._block(f"for {p}, {q} in zip({rows}, {self.place()}):", names=[p, q])
            self.emit()

    def while_loop(self):
        k, limit = self.fresh("k"), self.pick("2", "4", f"len({self.array_name()}) - 1")
        with self._total():
            self.emit(f"{k} = 0")
            test = f"{k} < {limit}" + (f" and {self.condition(1)}" if self.chance(0.6) else "")
            # The step comes first, where `continue` cannot skip it.
            if self.chance(0.2):
                steps = [f"if not ({test}):", INDENT + "break", f"{k} += 1"]
                self._block("while True:", *steps, counters=[k])
            else:
                self._block(f"while {test}:", f"{k} += 1", counters=[k])
            self.emit()
        self.names.append(k)

    def branch(self):
        """Grow each arm as if it were taken, so that one that is not is valid too."""
        with self._total():
            headers = [f"if {self.condition(1)}:"]
            headers += [f"elif {self.condition(1)}:"] if self.chance(0.25) else []
            headers += ["else:"] * self.chance(0.55)
            start, arms = len(self.lines), []
            for header in headers:
                self._block("if True:", is_loop=False)
                arms += [INDENT * self.depth + header, *self.lines[start + 1 :]]
                del self.lines[start:]
            self.lines += arms
            self.emit()

    def container(self):
        x, name = self.place(), self.fresh("box")
        y = self.partner(x)
        y = y if self.type(x) == self.type(y) else f"{x}.copy()"
        text, keys = self.pick(
            (f"[{x}, {y}]", (0, 1)), (f"({x}, {y})", (0, 1)), (f"{{'u': {x}, 'v': {y}}}", "uv")
        )
        self.emit(f"{name} = {text}")
        self.names += [f"{name}[{key!r}]" for key in keys]
        if self.chance(0.4):
            self.extra_results.append(name)

    def define_helper(self):
        name, x, y = self.fresh("helper"), self.place(), self.scalar(0)
        is_closure, names = self.chance(0.5), self.names
        bound = zip(self.frames, self.values(x), self.values(y), strict=True)
        self.set_frames([frame | {"w": w, "z": z} for frame, w, z in bound])
        self.names = [*(names if is_closure else []), "w", "z"]
        body = [self.write()] if self.chance(0.5) else []
        result = self.pick(self.array, self.array, self.scalar)(self.pick(0, 1, 2))
        if self.chance(0.25):
            other = self.elementwise(result, 0)
            require(self.type(other) == self.type(result))
            body += [f"if {self.condition(0)}:", f"{INDENT}return {other}"]
        lines = [f"def {name}(w, z):", *(INDENT + line for line in [*body, f"return {result}"])]
        self.names = names
        if is_closure:
            self.emit(*lines)
        else:
            self.lines[:0] = lines
        self.helpers.append(f"{name}({x}, {self.pick('', 'z=')}{y})")
        self.bind("u", self.helpers[-1])

    def call_helper(self):
        self.bind("u", self.pick(*self.helpers))

    def hand_back(self):
        """Call what `jit` has no operator for. Rounded results are next to integers."""
        x = self.place()
        integers = x if self.kind(x) == "i" else f"{self.real(x)}.astype(np.int64)"
        roll = self.rng.random()
        if roll < 0.15:
            self.emit(f"np.random.RandomState(1).shuffle({x})")
        elif roll < 0.6 and self.rank(x) == 2:
            self.bind("s", f"np.rint(np.linalg.det({integers}[:2, :2]))")
        else:
            self.bind("u", f"np.rint(np.fft.ifft(np.fft.fft({integers})).real)")

    def rounded_result(self):
        self.emit(f"{(name := self.fresh('rounded'))} = {self.inexact()}")
        self.extra_results.append(name)

    def _out_of_bounds(self):
        """Give lines that raise `IndexError` for some arguments, or for all."""
        x, i = self.array_name(), self.fresh("i")
        axis = self.rng.randrange(self.rank(x))
        size, before = f"{x}.shape[{axis}]", ":, " * axis
        data = f"int({self.real(self.element())})"
        index = self.pick(size, f"-{size} - 1", f"{data} * 3", f"np.arange({size}) + 1", "9", i, i)
        loop = [f"for {i} in range({size} + 1):"] if index == i else []
        target, first = f"{x}[{before}{index}]", f"{x}[{before}0]"
        store = self.pick(f"{target} = 1", f"{x}[...] = np.any({target})", f"{first} = {target}")
        return [*loop, INDENT * len(loop) + store]

    def _stand_in(self, name):
        """Give a value of the variable's type, for a return that comes before it is bound."""
        value = self.value(name)
        if isinstance(value, np.ndarray):
            return f"np.ones({(1,) * value.ndim}, np.{value.dtype.type.__name__})"
        return f"np.{type(value).__name__}(1)" if isinstance(value, np.generic) else repr(value)

    def finish(self):
        names = [name for name in self.names if name.isidentifier()]
        body = "\n".join(self.lines)
        rebound = [name for name in names if re.search(rf"\b{name}(, \S+)? [-+]?= ", body)]
        results = [
            name
            for name in names
            if self._is_unread(name)
            or name.startswith("total")
            or self.chance(0.7 if name in rebound else 0.1)
        ]
        results += self.extra_results
        if any(line.endswith(RETURN) for line in self.lines):
            results = [name for name in results if not name.startswith("box")]
        if self.chance(0.06):
            self.lines += [INDENT + line for line in self._out_of_bounds()]
        stand_ins = {name: self._stand_in(name) for name in results}
        return Case((*self.lines, INDENT + RETURN), stand_ins, tuple(self.calls))


def draw(seed):
    rng = random.Random(seed)
    while True:
        with contextlib.suppress(Unfit, TooDeep):
            draft = Draft(rng)
            while draft.left > 0:
                draft.statement()
            case = draft.finish()
            case.verify()
            return case

"""Draw expressions as text. Each is evaluated on the variables of every call, for its type."""

import functools
import re
import warnings

import numpy as np

from .arguments import DTYPES, weighted
from .screen import Unfit, require

_DEEPEST = 40
_CONSTANTS = {"1": 4, "2": 5, "3": 2, "(-1)": 1, "0": 0.5, "0.5": 3, "2.0": 1, "(-1.5)": 1}
_CONSTANTS |= {"True": 0.2, "1j": 0.2, "100": 0.2, "np.float32(0.5)": 0.5, "np.float64(2)": 0.5}
_CONSTANTS |= {"np.int64(2)": 0.4, "np.int8(3)": 0.3, "np.uint8(2)": 0.2}
_SLICES = [":", ":", "1:", ":-1", "1:-1", "::2", "1::2", "::-1", "-2:", ":2", "2:", "::-2"]
_SLICES += ["-2::-1", ":0:-1", "-3:-1", "1:50", "-50:3", "::3", "3:1"]
_MOVING_SLICES = [":{0}", ":{0}", "{0}:", "{0} + 1:", ":{0} + 1", "{0}:{0} + 2", "{0}::-1"]
_MOVING_SLICES += ["{0}:{1}", "{0} - 1:{0} + 1", "{0}::2", ":-{0}", "::{0} + 1"]
_COMPARISONS = ["<", ">", "<=", ">=", "<", ">", "==", "!="]

# Forms of one operand, by the dtype kinds that they are exact for.
_UNARY = {
    "biufc": ["(-{0})", "np.square({0})", "({0} / 2)", "({0} ** 2)", "np.conj({0})"],
    "biuf": ["np.abs({0})", "abs({0})", "np.sign({0})", "({0} // 2)", "({0} % 3)", "({0} % -2)"],
    "iuf": ["np.clip({0}, 0, 2)", "np.clip({0}, -1.5, 1)", "np.maximum({0}, 0)", "({0} // -3)"],
    "f": ["np.floor({0})", "np.ceil({0})", "np.rint({0})", "np.trunc({0})", "({0} % 1.5)"],
    "iu": ["(~{0})", "({0} << 2)", "({0} >> 1)", "({0} & 3)", "({0} ^ 5)"],
    "b": ["np.logical_not({0})"],
    "c": ["{0}.real", "{0}.imag", "np.conj({0})"],
}
_BINARY = {
    "biufc": ["({} + {})", "({} - {})", "({} * {})"] * 4 + ["np.add({}, {})", "({} == {})"],
    "biuf": ["np.minimum({}, {})", "np.maximum({}, {})", "({} < {})", "np.logical_or({}, {})"],
    "iuf": ["({} // (abs({}) + 1))", "({} % (abs({}) + 1))"],
    "biu": ["({} & {})", "({} | {})", "({} ^ {})"],
}
_REDUCTIONS = {
    "biufc": ["{}.sum({})", "np.sum({}, {})", "{}.sum({})", "np.add.reduce({}, {})"],
    "biuf": ["{}.max({})", "np.min({}, {})", "{}.argmax({})", "np.argmin({}, {})", "{}.any({})"],
    "biu": ["{}.prod({})", "np.all({}, {})", "np.count_nonzero({}, {})"],
}
_INEXACT = {
    "biuf": [
        *("np.sqrt(np.abs({0} * 1.0))", "np.exp(np.clip({0}, 0, 3))", "np.sin({0})", "np.cos({0})"),
        *("np.tanh({0})", "np.log1p(np.abs({0} * 1.0))", "np.hypot({0}, 2)", "np.std({0})"),
        "np.var({0}, axis=-1)",
    ],
    "biufc": [
        *("np.divide({0}, 3)", "np.mean({0})", "{0}.mean(axis=0, keepdims=True)"),
        *("np.linalg.norm({0})", "np.fft.fft({0})"),
    ],
}
_RESHAPES = ["{0}.T", "{0}.T", "{0}.ravel()", "{0}.reshape(-1)", "{0}.reshape(-1, 1)"]
_RESHAPES += ["{0}.reshape(2, -1)", "{0}.reshape({0}.shape[::-1])", "np.swapaxes({0}, 0, -1)"]
_RESHAPES += ["np.flip({0}, -1)", "{0}.reshape(len({0}), -1)"]
_COPIES = ["{0}.copy()", "{0}.copy()", "np.zeros_like({0})", "np.ones({0}.shape, {0}.dtype)"]
_COPIES += ["np.zeros({0}.shape)", "np.full({0}.shape, 2)", "np.arange(len({0}))", "{0}.flatten()"]
_COPIES += ["np.array({0})", "np.asarray({0})", "np.ascontiguousarray({0})", "np.eye(len({0}))"]


def type_of(value):
    return type(value), np.asarray(value).dtype, np.ndim(value)


@functools.lru_cache(4096)
def _compiled(text):
    return compile(text, "<candidate>", "eval")


class TooDeep(Exception):
    """The draft is given up. Drawing again at each level of a runaway recursion would never end."""


def retried(method):
    """Draw again if the draw raises `Unfit`, or gives an expression that does."""

    @functools.wraps(method)
    def draw(self, *arguments):
        if self.nesting > _DEEPEST:
            raise TooDeep
        for _ in range(5):
            self.nesting += 1
            try:
                self.values(text := method(self, *arguments))
                return text
            except Unfit:
                continue
            finally:
                self.nesting -= 1
        raise Unfit

    return draw


class Expressions:
    def __init__(self, rng, names):
        self.rng = rng
        self.names = names
        """The variables in scope, and items of containers, such as `box1[0]`."""
        self.counters = []
        """The loop counters in scope."""
        self.frames = []
        """The variables of each call that reaches the end of the function so far."""
        self.nesting = 0
        self._known = {}

    def set_frames(self, frames):
        self.frames, self._known = frames, {}

    def values(self, text):
        if text not in self._known:
            with warnings.catch_warnings(action="error"):
                code = _compiled(text)
                try:
                    self._known[text] = [eval(code, frame) for frame in self.frames]
                except Exception as error:
                    raise Unfit from error
        return self._known[text]

    def value(self, text):
        return self.values(text)[0]

    def type(self, text):
        return type_of(self.value(text))

    def kind(self, text):
        return self.type(text)[1].kind

    def rank(self, text):
        return np.ndim(self.value(text))

    def shapes(self, text):
        return [np.shape(value) for value in self.values(text)]

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *options):
        require(options)
        return self.rng.choice(options)

    def recent(self, names):
        require(names)
        return self.rng.choices(names, range(2, len(names) + 2))[0]

    def form(self, table, *operands):
        kinds = {self.kind(operand) for operand in operands}
        return self.pick(*(f for key, forms in table.items() if kinds <= set(key) for f in forms))

    def array_names(self):
        return [name for name in self.names if self.rank(name)]

    def scalar_names(self):
        return [name for name in self.names if not self.rank(name)]

    def array_name(self):
        return self.recent(self.array_names())

    def real(self, text):
        return f"{text}.real" if self.kind(text) == "c" else text

    def dtype(self):
        return f"np.{weighted(self.rng, DTYPES)}"

    def axis(self, array):
        return self.rng.randrange(-1, self.rank(array))

    def integer(self):
        """Give a variable that is small enough to be a bound."""
        if self.counters and self.chance(0.85):
            return self.recent(self.counters)
        return self.pick(*(name for name in self.scalar_names() if self.kind(name) == "i"))

    def position(self, array, axis):
        size, roll = f"{array}.shape[{axis}]", self.rng.random()
        if roll < (0.8 if self.counters else 0.15):
            forms = ["{0}"] * 6 + ["{0} - 1", "{0} - 1", "{0} + 1", "-{0}", "{0} % {1}", "{0} // 2"]
            return self.pick(*forms).format(self.integer(), size)
        if roll > 0.92:
            return f"int({self.real(self.element())}) % {size}"
        return self.pick("0", "0", "1", "-1", "-1", "-2", "2", f"{size} // 2")

    def slice(self):
        if self.chance(0.55 if self.counters else 0.1):
            return self.pick(*_MOVING_SLICES).format(self.integer(), self.integer())
        return self.pick(*_SLICES)

    @retried
    def element(self):
        array = self.array_name()
        parts = [self.position(array, axis) for axis in range(self.rank(array))]
        return f"{array}[{('][' if self.chance(0.1) else ', ').join(parts)}]"

    @retried
    def view(self):
        array = self.array_name()
        if self.chance(0.2):
            array = self.pick(*_RESHAPES).format(array)
            if self.chance(0.65):
                return array
        rank = self.rank(array)
        axes = range(self.rng.randint(1, rank))
        from_end = self.chance(0.12)
        parts = [
            self.position(array, axis + from_end * (rank - len(axes)))
            if rank > 1 and self.chance(0.35)
            else self.slice()
            for axis in axes
        ]
        if self.chance(0.07):
            parts.insert(self.rng.randint(0, len(parts)), "None")
        text = f"{array}[{', '.join(['...'] * from_end + parts)}]"
        require(self.rank(text))
        require(any(value.size for value in self.values(text)) or self.counters or self.chance(0.3))
        return text

    def place(self):
        return self.array_name() if self.chance(0.5) else self.view()

    @retried
    def indices(self, array, axis):
        """Give an array of indices, which may be negative and may repeat."""
        size, source = f"{array}.shape[{axis}]", self.real(self.place())
        if self.type(source)[1] not in (np.int32, np.int64):
            source += ".astype(np.int64)"
        return self.pick(
            *(f"{source} % {size}", f"{source}.ravel() % {size}", f"{source} % {size} - 1"),
            *("[0, -1]", "np.array([1, 0, 1])", f"np.arange({size})[::-1]"),
            f"np.arange(0, {size}, 2)",
        )

    @retried
    def mask(self, like):
        source = self.real(self.partner(like))
        if self.shapes(source) != self.shapes(like):
            source = self.real(like)
        if self.kind(source) == "b":
            return source
        limit = self.real(self.scalar(0) if self.chance(0.4) else self.pick("0", "1", "2"))
        text = f"({source} {self.pick(*_COMPARISONS)} {limit})"
        if self.chance(0.15):
            return f"({text} {self.pick('&', '|', '& ~')} {self.mask(like)})"
        return text

    @retried
    def selection(self):
        """Index by arrays or by a mask."""
        array = self.place() if self.chance(0.3) else self.array_name()
        forms = [lambda: self.mask(array), lambda: self.indices(array, 0)] * 2
        if self.rank(array) > 1:
            forms += [
                lambda: self.mask(f"{array}[:, 0]"),
                lambda: f"{self.slice()}, {self.indices(array, 1)}",
                lambda: f"{self.indices(array, 0)}, {self.slice()}",
                lambda: f"{self.indices(array, 0)}, {self.indices(array, 1)}",
                lambda: f"{self.position(array, 0)}, ..., {self.indices(array, -1)}",
            ]
        return f"{array}[{self.pick(*forms)()}]"

    def partner(self, like):
        """Give a variable or a view that broadcasts to the shape of `like`."""
        for _ in range(6):
            try:
                other, roll = self.array_name(), self.rng.random()
                if roll < 0.35:
                    other = re.sub(r"^(?!np\b)\w+", other, like)
                elif roll < 0.6:
                    other = self.view()
                elif roll < 0.7:
                    other += self.pick("[:, None]", f"[:len({like})]")
                pairs = list(zip(self.shapes(other), self.shapes(like), strict=True))
                fits = all(np.broadcast_shapes(*pair) == pair[1] for pair in pairs)
                if fits and other != like and isinstance(self.value(other), np.ndarray):
                    return other
            except (Unfit, ValueError):
                continue
        return like + self.pick("", "[::-1]", "[..., ::-1]", "[:1]") if len(like) < 30 else like

    def operand(self, like, depth):
        """Give an expression that broadcasts to the shape of `like`."""
        if not self.rank(like) or self.chance(0.3):
            return self.scalar(depth)
        if depth and self.chance(0.1):
            keep = f"axis={self.axis(like)}, keepdims=True"
            return self.form(_REDUCTIONS, like).format(like, keep)
        other = self.partner(like)
        if other.startswith(like) and self.chance(0.7 if len(like) > 20 else 0.2):
            return self.scalar(depth)
        return self.elementwise(other, depth - 1) if depth and self.chance(0.6) else other

    @retried
    def elementwise(self, x, depth):
        roll = self.rng.random()
        if roll < 0.2 and self.type(x)[0] is not bool:
            return self.form(_UNARY, x).format(x if x[0].isalpha() else f"({x})")
        if roll < 0.27 and self.rank(x):
            return f"{x}.astype({self.dtype()})"
        operands = [x, self.operand(x, depth)]
        self.rng.shuffle(operands)
        if roll < 0.38 and self.rank(x):
            # `where` wraps a Python integer that does not fit, where other functions raise.
            self.values("np.add({}, {})".format(*operands))
            return "np.where({}, {}, {})".format(self.mask(x), *operands)
        return self.form(_BINARY, *operands).format(*operands)

    def product(self, x):
        y = self.pick(self.place(), self.partner(x), f"{self.partner(x)}.T")
        return self.pick("({} @ {})", "({} @ {})", "np.dot({}, {})").format(x, y)

    @retried
    def array(self, depth):
        if not depth:
            return self.place()
        x = self.array(depth - 1 if self.chance(0.5) else 0)
        axis, keep = f"axis={self.axis(x)}", self.pick("", "", ", keepdims=True")
        scans = ["np.cumsum({0}, {1})", "{0}.cumsum()", "np.cumprod({0}, {1})", "np.diff({0}, {1})"]
        scans += ["np.maximum.accumulate({2}, {1})", "np.sort({2}, {1})"]
        shift = self.pick("1", "-1", "2", "-7", *self.counters)
        join = self.pick("concatenate", "concatenate", "stack")
        forms = {
            lambda: self.elementwise(x, depth - 1): 10,
            lambda: f"({x}[..., None] {self.pick(*'+-*')} {self.place()})": 1,
            lambda: self.form(_REDUCTIONS, x).format(x, axis + keep): 3,
            lambda: self.pick(*scans).format(x, axis, self.real(x)): 1.5,
            lambda: self.product(x): 2.5,
            lambda: f"np.{join}(({x}, {self.partner(x)}), {axis})": 1.2,
            lambda: f"np.roll({x}, {shift}{self.pick('', ', ' + axis)})": 1.2,
            lambda: self.pick(*_COPIES).format(x): 2,
            lambda: f"{x}[{self.slice()}]": 0.5,
            lambda: f"np.stack([{x} * each for each in range(3)])": 0.2,
            self.selection: 2.5,
        }
        text = weighted(self.rng, forms)()
        require(self.rank(text))
        return text

    def _either(self, depth):
        """Choose at run time between two scalars of one type."""
        x, y = self.real(self.scalar(depth)), self.real(self.scalar(depth))
        if self.type(x) != self.type(y):
            x, y = f"float({x})", f"float({y})"
        chosen = f"({x} if {self.condition(0)} else {y})"
        return self.pick(
            chosen, chosen, chosen, f"max({x}, {y})", f"min({x}, {y})", f"({x} or {y})"
        )

    def _reduced(self, x):
        return self.form(_REDUCTIONS, x).format(x, "").replace(", )", ")")

    @retried
    def scalar(self, depth):
        forms = {lambda: weighted(self.rng, _CONSTANTS): 0.5 if depth else 4}
        forms[lambda: self.recent(self.scalar_names())] = 3
        forms[self.element] = 6 if self.counters else 2
        if depth:
            casts = ["int", "float", "math.floor", "np.float32", "np.float64"]
            forms |= {
                lambda: self.elementwise(self.scalar(depth - 1), depth - 1): 5,
                lambda: self._reduced(self.array(depth - 1)): 3,
                lambda: self.product(self.place()): 1.5,
                lambda: self._either(depth - 1): 1.5,
                lambda: f"{self.pick(*casts)}({self.real(self.element())})": 1,
                lambda: self.pick("len({})", "{}.size", "{}.shape[-1]").format(self.place()): 0.5,
            }
        text = weighted(self.rng, forms)()
        require(np.isscalar(self.value(text)))
        return text

    @retried
    def condition(self, depth):
        roll = self.rng.random()
        if depth and roll < 0.25:
            joint = self.pick("and", "or", "and not")
            return f"({self.condition(depth - 1)} {joint} {self.condition(0)})"
        if roll < 0.35:
            return f"{self.mask(self.place())}.{self.pick('any', 'all')}()"
        if roll < 0.5 and self.counters:
            return f"{self.integer()} {self.pick('% 2 == 0', '% 2', '> 1', '== 2', '< 2')}"
        x = self.real(self.scalar(depth))
        require(re.search(r"\b(?!np\b)[a-z]", re.sub(r"np\.\w+", "", x)))
        limit = self.real(self.scalar(0)) if self.chance(0.5) else self.pick("0", "1", "2")
        return f"{x} {self.pick(*_COMPARISONS)} {limit}"

    @retried
    def inexact(self):
        x = self.array(1)
        # A large mean would make the error of a variance, or of a small Fourier term, large.
        require(all(np.abs(value * 1.0).max(initial=0) <= 32 for value in self.values(x)))
        return self.form(_INEXACT, x).format(x)

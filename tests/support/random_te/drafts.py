"""A random program while it is drawn: its sizes, inputs and stages, and its source.

A size is a number, or the text of an expression in the open sizes. A program with open sizes is
called with several values of them, and must be valid for each.
"""

import math
import re
from typing import NamedTuple

from .checking import Input, evaluated
from .reference import MAX_RANK

DTYPES = {
    **{"float32": 16, "float64": 4, "float16": 3, "bfloat16": 2, "int32": 3, "int64": 2, "int8": 2},
    **{"uint8": 2, "int16": 1, "uint16": 1, "uint32": 1, "uint64": 1, "bool": 1},
}
"""How often each is drawn."""
_ROUTES = {"jit": 7, "compile": 8, "checked": 1, "build": 2, "random schedule": 3}
_LARGE_SIZES = [96, 127, 128, 129, 200, 255, 256, 257, 500, 512, 1000, 1024, 1031, 4099, 70001]
_MOST_ELEMENTS = 400_000


class Unfit(Exception):
    """The stage that is being drawn does not suit its operand, so another is drawn."""


def require(condition):
    if not condition:
        raise Unfit


class Tensor(NamedTuple):
    name: str
    shape: tuple
    dtype: str

    @property
    def rank(self):
        return len(self.shape)

    def __str__(self):
        return self.name


def size_of(text):
    """Give a number if the expression has no open size."""
    text = str(text)
    if not re.search("[a-z]", text):
        return eval(text)
    text = re.sub(r" (\*|//) 1\b| [+-] 0\b", "", text)
    return text if text.isalpha() else f"({text})"


def spelled(sizes):
    """Give the source of a tuple."""
    return f"({', '.join(map(str, sizes))}{',' if len(sizes) == 1 else ''})"


def _names_in(text):
    return set(re.findall(r"\b[xt]\d+\b", text))


class Draft:
    def __init__(self, rng):
        self.rng, self.route = rng, self._weighted(rng, _ROUTES)
        self.is_open = self.route != "jit" and self.chance(0.6)
        self.values = self._weighted(rng, {"whole": 5, "normal": 4, "wide": 1, "special": 1})
        self.usual_dtype = self._weighted(rng, DTYPES)
        self.forget()

    def forget(self):
        """Drop all sizes and tensors."""
        self.calls = [{} for _ in range(3 if self.is_open else 1)]
        self.tensors, self.inputs, self.stages = {}, {}, {}

    @staticmethod
    def _weighted(rng, weights):
        return rng.choices(list(weights), list(weights.values()))[0]

    def chance(self, share):
        return self.rng.random() < share

    def pick(self, *options):
        return self.rng.choice(options)

    def dtype(self):
        return self._weighted(self.rng, DTYPES)

    def each_value(self, size):
        return [evaluated([size], call)[0] for call in self.calls]

    def least(self, size):
        return min(self.each_value(size))

    def elements(self, shape):
        return max(math.prod(evaluated(shape, call)) for call in self.calls)

    def _number(self, least, most):
        large = [size for size in _LARGE_SIZES if least <= size <= most]
        if large and self.chance(0.15):
            return self.rng.choice(large)
        if least == 0 and self.chance(0.02):
            return 0
        top = min(most, 8 if self.chance(0.2) else 80)
        return self.rng.randint(max(least, 1), max(least, top, 1))

    def size(self, most=100_000, least=0):
        if not self.is_open or self.chance(0.4):
            return self._number(least, most)
        for name in self.calls[0]:
            values = self.each_value(name)
            if least <= min(values) and max(values) <= most and self.chance(0.2):
                return name
        unused = [name for name in "nmpqrs" if name not in self.calls[0]]
        if not unused:
            return self._number(least, most)
        for call in self.calls:
            call[unused[0]] = self._number(least, most)
        return unused[0]

    def shape(self, rank, most=_MOST_ELEMENTS // 2):
        sizes = []
        for _ in range(rank):
            sizes.append(self.size(most // max(self.elements(sizes), 1)))
        self.rng.shuffle(sizes)
        return tuple(sizes)

    def _tensor(self, prefix, shape, dtype):
        require(len(shape) <= MAX_RANK and all(self.least(size) >= 0 for size in shape))
        require(self.elements(shape) <= _MOST_ELEMENTS)
        tensor = Tensor(f"{prefix}{len(self.tensors)}", tuple(shape), dtype)
        self.tensors[tensor.name] = tensor
        return tensor

    def input(self, shape, dtype, below=None):
        tensor = self._tensor("x", shape, dtype)
        self.inputs[tensor.name] = Input(tensor.shape, dtype, self.values, below)
        return tensor

    def stage(self, shape, dtype, expression, before=()):
        """Add a tensor. The lines `before` its expression define the names that it uses."""
        tensor = self._tensor("t", shape, dtype)
        self.stages[tensor.name] = "\n".join([*before, f"{tensor} = {expression}"])
        return tensor

    def ancestors(self, names):
        """Give the stages that some stages need, themselves included."""
        needed = set(names)
        for name in reversed(self.stages):
            if name in needed:
                needed |= _names_in(self.stages[name])
        return [name for name in self.stages if name in needed]

    def source(self, stages, results, seed):
        """Give the program of some stages. Any other tensor that they read becomes an input."""
        body = "\n".join(self.stages[name] for name in stages)
        inputs = {
            name: self.inputs.get(name) or Input(tensor.shape, tensor.dtype, self.values)
            for name, tensor in self.tensors.items()
            if name in _names_in(body) and name not in stages
        }
        texts = " ".join([body, *(f"{each.shape} {each.below}" for each in inputs.values())])
        sizes = [name for name in self.calls[0] if re.search(rf"\b{name}\b", texts)]
        calls = [{name: call[name] for name in sizes} for call in self.calls] if sizes else [{}]
        return "\n".join(
            [
                "from support.random_te.checking import Input, check\n\n",
                f"def program({', '.join(['te', 'topi', *inputs, *sizes])}):",
                *(f"    {line}" for line in body.splitlines()),
                f"    return {spelled(results)}\n\n",
                "inputs = [",
                *(
                    f"    Input{each[: 3 if each.below is None else 4]},"
                    for each in inputs.values()
                ),
                "]",
                f"check(program, inputs, {self.route!r}, {calls}, seed={seed})\n",
            ]
        )

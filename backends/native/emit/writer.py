"""A module of source as it is being written: its functions, temporaries and ways to fail."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ....ir.dtype import INT64
from ....ir.tir.size_terms import OPERATORS
from .. import language
from ..language import graphs
from ..source import Failure
from .text import Branch, Line, Names, Precedence, Text, render

__all__ = ["Function", "Writer"]

_LONGEST_EXPRESSION = 72
"""A longer one gets a name. That keeps lines readable, and within CPython's 200 parentheses."""
_MOST_ARGUMENTS = 24
"""Beyond 30, CPython passes arguments in a list."""

_SYMBOLS = {
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), Precedence.COMPARISON),
    "|": Precedence.OR,
    "&": Precedence.AND,
    **dict.fromkeys(("+", "-"), Precedence.SUM),
    **dict.fromkeys(("*", "/", "//", "%"), Precedence.PRODUCT),
}
_IDENTITIES = {"+": "0", "-": "0", "*": "1", "&": "True", "|": "False"}


def _is_range(values: tuple[int, ...]) -> bool:
    return values == tuple(range(values[0], values[-1] + 1))


def _tuple(values: tuple[int, ...]) -> str:
    is_long_range = len(values) > 4 and _is_range(values)
    return f"tuple(range({values[0]}, {values[-1] + 1}))" if is_long_range else str(values)


@dataclass
class Function:
    name: str
    lines: list[Line] = field(default_factory=list)
    """Those of the innermost suite that is open."""
    defined: set[str] = field(default_factory=set)
    captured: dict[str, None] = field(default_factory=dict)
    """The names that it takes from its caller, in order."""
    temporaries: ChainMap[str, Text] = field(default_factory=ChainMap)
    """The name of each expression that has one, and would still give the same value."""
    workspaces: list[str] = field(default_factory=list)
    """What must be released before it returns from here."""
    loop_depth: int = 0


class Writer:
    def __init__(self) -> None:
        self.names = Names()
        self.function = Function("kernel")
        self.failures: dict[Failure, int] = {}
        self._intrinsics: set[str] = set()
        self._tuples: dict[tuple[int, ...], str] = {}
        self._definitions: list[str] = []

    def intrinsic(self, name: str) -> Text:
        """Refer to an intrinsic, which the module then imports."""
        self._intrinsics.add(name)
        return Text(name)

    def numbers(self, values: tuple[int, ...]) -> Text:
        """Give the name of a global tuple."""
        if values not in self._tuples:
            ends = (values[0], values[-1]) if _is_range(values) else ()
            self._tuples[values] = self.names.fresh("_".join(["LANES", *map(str, ends)]))
        return Text(self._tuples[values])

    def use(self, name: str) -> Text:
        """Use a variable, which becomes a parameter if an outer function defines it.

        The counter of a loop that runs once has a literal for its name.
        """
        if name.isidentifier() and name not in self.function.defined:
            self.function.captured[name] = None
        return Text(name)

    def compose(
        self, source: str, precedence: Precedence, *parts: Text, reads: bool = False
    ) -> Text:
        text = Text(source, precedence, reads or any(part.reads_memory for part in parts))
        if len(source) > _LONGEST_EXPRESSION:
            return self.named(text)
        return self.function.temporaries.get(source, text)

    def invocation(self, function: str, *arguments: Text | int) -> str:
        """Give the source of a call, for a caller that decides where it is evaluated."""
        texts = [each if isinstance(each, Text) else Text(str(each)) for each in arguments]
        texts = [self.function.temporaries.get(each.source, each) for each in texts]
        while len(texts) > _MOST_ARGUMENTS:
            starts = range(0, len(texts), _MOST_ARGUMENTS)
            texts = [self.call("group", *texts[start:][:_MOST_ARGUMENTS]) for start in starts]
        return f"{self.intrinsic(function)}({', '.join(map(str, texts))})"

    def call(self, function: str, *arguments: Text | int, reads: bool = False) -> Text:
        """Call a function that has no effect."""
        parts = [each for each in arguments if isinstance(each, Text)]
        source = self.invocation(function, *arguments)
        return self.compose(source, Precedence.ATOM, *parts, reads=reads)

    def operator(self, left: Text, symbol: str, right: Text) -> Text:
        if right.source == _IDENTITIES.get(symbol):
            return left
        if left.source == _IDENTITIES.get(symbol) and symbol != "-":
            return right
        if left.is_integer_literal and right.is_integer_literal:
            if symbol in ("+", "-", "*") or _SYMBOLS[symbol] is Precedence.COMPARISON:
                value = OPERATORS[symbol].apply(int(left.source), int(right.source))
                return Text(str(value if isinstance(value, bool) else INT64.wrap(value)))
            left = self.call("int64", left)  # CPython would divide by its own rules.
        precedence = _SYMBOLS[symbol]
        chains = precedence is Precedence.COMPARISON
        source = f"{left.within(precedence + chains)} {symbol} {right.within(precedence + 1)}"
        return self.compose(source, precedence, left, right)

    def negation(self, condition: Text) -> Text:
        return self.compose(f"not {condition.within(Precedence.ATOM)}", Precedence.NOT, condition)

    def minus(self, number: Text) -> Text:
        return self.compose(f"-{number.within(Precedence.ATOM)}", Precedence.PRODUCT, number)

    def line(self, line: Line) -> None:
        self.function.lines.append(line)

    def variable(self, hint: str) -> str:
        name = self.names.fresh(hint)
        self.function.defined.add(name)
        return name

    def assign(self, hint: str, value: Text | str) -> Text:
        name = self.variable(hint)
        self.line(f"{name} = {value}")
        return Text(name)

    def named(self, text: Text, hint: str = "t") -> Text:
        """Evaluate an expression here and now, so that it can be used many times."""
        if text.source.isidentifier() or text.is_integer_literal:
            return text
        if text.reads_memory:
            return self.assign(hint, text)
        if text.source not in self.function.temporaries:
            self.function.temporaries[text.source] = self.assign(hint, text)
        return self.function.temporaries[text.source]

    @contextmanager
    def suite(self) -> Iterator[list[Line]]:
        """Collect lines apart, for the caller to put in a loop or a branch."""
        function = self.function
        outer, function.lines = function.lines, []
        function.temporaries = function.temporaries.new_child()
        yield function.lines
        function.lines, function.temporaries = outer, function.temporaries.parents

    @contextmanager
    def when(self, condition: Text) -> Iterator[None]:
        with self.suite() as body:
            yield
        self.line(Branch(condition, body))

    def leave(self, status: int | str) -> None:
        for workspace in reversed(self.function.workspaces):
            self.line(self.invocation("release", Text(workspace)))
        self.line(f"return {status}")

    def fail(self, condition: Text, failure: Failure, *details: Text) -> None:
        """Stop the kernel if the condition holds."""
        if condition.source == "False":
            return
        with self.when(condition):
            for slot, detail in enumerate(details, start=1):
                self.line(f"slots[{slot}] = {detail}")
            self.leave(self.failures.setdefault(failure, len(self.failures) + 1))

    @contextmanager
    def outlined(self, hint: str, *parameters: str, is_distinct: bool) -> Iterator[Function]:
        """Write another function, which also takes the variables that it turns out to use."""
        outer = self.function
        inner = self.function = Function(self.names.fresh(hint))
        yield inner
        self.leave(0)
        self.define([*parameters, *inner.captured], is_distinct=is_distinct)
        self.function = outer

    def define(self, parameters: list[str], *, is_distinct: bool = False) -> None:
        """Add the current function to the module."""
        header = [f"@{self.intrinsic('distinct')}"] if is_distinct else []
        header.append(f"def {self.function.name}({', '.join(parameters)}):")
        self._definitions.append("\n".join([*header, *render(self.function.lines, 1, self.names)]))

    def module(self, title: str, *preamble: str) -> str:
        # From Python 3.13, a docstring may not hold a lone surrogate, even as an escape.
        head = [repr(title.encode(errors="backslashreplace").decode())]
        for origin in (language, graphs):
            if used := sorted(self._intrinsics.intersection(origin.__all__)):
                imports = "".join(f"    {name},\n" for name in used)
                head.append(f"from {origin.__name__} import (\n{imports})")
        head += preamble
        if self._tuples:
            head.append(
                "\n".join(f"{name} = {_tuple(values)}" for values, name in self._tuples.items())
            )
        return "\n\n\n".join(["\n\n".join(head), *self._definitions]) + "\n"

"""A function with its arguments: its source, and smaller versions of it."""

import re
from typing import NamedTuple

from . import screen
from .judge import compare, observe
from .screen import Unfit, require

INDENT = "    "
RETURN = "pass  # return"
"""Stands for a return while the function grows, when its results are not yet chosen."""
_VARIABLE = r"\b(?:[uvsipqk]|box|total|rounded|helper)\d+\b"
_HEAD = """\
import math

import numpy as np

from support.random_numpy.judge import check, filled, shared, world
"""


def _depth(line):
    return (len(line) - len(line.lstrip())) // len(INDENT)


def _bound(lines):
    """Give the generated names that the lines bind."""
    pattern = r"\s*(?:for ([\w, ]+) in |def (\w+)|(\w+) = )"
    found = [match[match.lastindex] for line in lines if (match := re.match(pattern, line))]
    return set(re.findall(_VARIABLE, " ".join(found)))


class Case(NamedTuple):
    lines: tuple
    results: dict
    """The variables to return, each with what stands in for it before it is bound."""
    calls: tuple
    """For each call, the lines that make its arguments."""

    def function(self):
        lines = []
        for line in self.lines:
            if line.endswith(RETURN):
                unbound = _bound(self.lines) - _bound(lines)
                values = [v if name in unbound else name for name, v in self.results.items()]
                line = line.replace(RETURN, f"return {', '.join(values)}".rstrip())
            lines.append(line)
        return lines

    def _positions(self, prefix):
        return [at for at, name in enumerate(self.results) if name.startswith(prefix)]

    def verify(self):
        """Raise `Unfit` unless it passes the screen, and NumPy agrees with the screened run."""
        lines = self.function()
        require(set(re.findall(_VARIABLE, "\n".join(lines))) <= _bound(lines))
        try:
            exec("\n".join(lines), names := screen.namespace())
            runs = screen.run(lines, self.calls, IndexError)
            for call, (screened, _) in zip(self.calls, runs, strict=True):
                compare(observe(names["f"], screen.maker(call)), screened, "screen")
        except Exception as error:
            raise Unfit from error

    def source(self, target=None):
        """Give a stand-alone program, which raises `AssertionError` if `jit` is wrong."""
        names = ["first", "second"][: len(self.calls)]
        parts = [_HEAD.rstrip(), "\n".join(self.function())]
        for name, call in zip(names, self.calls, strict=True):
            parts.append(f"\n{INDENT}".join([f"def {name}():", *call]))
        options = {"inexact": self._positions("rounded"), "promoted": self._positions("total")}
        options["target"] = target
        keywords = "".join(f", {key}={value!r}" for key, value in options.items() if value)
        parts.append(f"check(f, [{', '.join([*names, 'first'])}]{keywords})\n")
        return "\n\n\n".join(parts)

    def _with_lines(self, lines):
        lost = _bound(self.lines) - _bound(lines)
        results = {name: value for name, value in self.results.items() if name not in lost}
        return self._replace(lines=lines, results=results)

    def _reductions(self):
        if len(self.calls) > 1:
            yield from (self._replace(calls=(call,)) for call in self.calls)
        lines = self.lines
        for at in reversed(range(len(lines) - 1)):
            deeper = (_depth(line) > _depth(lines[at]) for line in lines[at + 1 :])
            end = at + 1 + [*deeper, False].index(False)
            if lines[at].lstrip().startswith(("def f(", "return")):
                continue
            yield self._with_lines(lines[:at] + lines[end:])
            if end > at + 1 and not lines[at].lstrip().startswith(("def", "el")):
                body = tuple(line.removeprefix(INDENT) for line in lines[at + 1 : end])
                yield self._with_lines(lines[:at] + body + lines[end:])
        for name in self.results:
            yield self._replace(results={k: v for k, v in self.results.items() if k != name})

    def smaller(self):
        """Give the valid cases that have one call, statement, block or result fewer."""
        for case in self._reductions():
            try:
                case.verify()
            except Unfit:
                continue
            yield case


def shrunk(case, fails, most_tries=60):
    """Give the smallest version found for which `fails` holds."""
    tries, skip, has_shrunk = 0, 0, False
    while tries < most_tries:
        # Go on from where the last step succeeded, since the candidates before it have just failed.
        candidates = list(case.smaller())
        while skip < len(candidates) and tries < most_tries:
            tries += 1
            if fails(candidates[skip]):
                case, has_shrunk = candidates[skip], True
                break
            skip += 1
        else:
            if not has_shrunk:
                break
            skip, has_shrunk = 0, False
    return case

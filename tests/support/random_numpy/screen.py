"""Run a function in NumPy with every intermediate value checked, so that it has one right answer.

Each float must be a multiple of 2**-6, and at most 2**12. A product of two such numbers that is
itself in range has at most 24 bits, so it was exact even in float32, and sums are exact in any
order. Only the calls in `INEXACT` may round, and the generator keeps them away from decisions.
A real number may also be NaN or infinite, which no order changes either.
"""

import ast
import functools
import math
import warnings

import numpy as np

from .judge import filled, observe, shared, world

INEXACT = {"sqrt", "exp", "log1p", "sin", "cos", "tanh", "hypot", "divide", "mean", "std", "var"}
INEXACT |= {"norm", "det", "fft", "ifft"}
_STEPS_PER_UNIT = 2**6
_LARGEST_FLOAT = 2**12
_LARGEST_INTEGER = 2**33
_MOST_ELEMENTS = 6000
_MOST_VALUES = 2500
_MAKES_NAN = "invalid value encountered in (scalar )?(add|subtract|multiply|reduce|matmul|dot)"
_CHECKED = (ast.BinOp, ast.UnaryOp, ast.Call)


class Unfit(Exception):
    """The candidate is invalid, too slow, or has more than one right answer."""


def require(condition):
    if not condition:
        raise Unfit


def _require_exact(value):
    if isinstance(value, float | np.float32):
        is_exact = abs(value) <= _LARGEST_FLOAT and (float(value) * _STEPS_PER_UNIT).is_integer()
        require(is_exact or not math.isfinite(value))
    elif isinstance(value, int | np.integer):
        require(abs(int(value)) <= _LARGEST_INTEGER)
    elif isinstance(value, complex | np.ndarray | np.inexact):
        value = np.asarray(value)
        require(value.size <= _MOST_ELEMENTS and value.ndim <= 4 and value.dtype != np.float16)
        if value.dtype.kind == "c":
            require(np.isfinite(value).all())  # Which part becomes NaN depends on the formula.
            _require_exact(value.real)
            _require_exact(value.imag)
        elif value.dtype.kind == "f":
            finite = value[np.isfinite(value)]
            steps = finite * _STEPS_PER_UNIT
            require(((np.abs(finite) <= _LARGEST_FLOAT) & (steps == np.rint(steps))).all())
        elif value.itemsize == 8 and value.size:
            require(int(value.min()) >= -_LARGEST_INTEGER and int(value.max()) <= _LARGEST_INTEGER)


def _castable(value, dtype):
    """C leaves undefined the cast of a float that is outside the integer's range."""
    array, kind = np.asarray(value), np.dtype(dtype).kind
    if kind in "iu" and array.dtype.kind == "f" and array.size:
        require(np.iinfo(dtype).min <= array.min() and array.max() <= np.iinfo(dtype).max)
    elif kind in "fc":
        _require_exact(array.astype(complex if "c" in (kind, array.dtype.kind) else float))
    return value


def _copied(value):
    return value.copy() if isinstance(value, np.ndarray) else value


def _stored(value, target):
    """Copy the right side. NumPy does not always do so, as in `a[::2] = a[:3]`."""
    return _copied(_castable(value, target.dtype)) if isinstance(target, np.ndarray) else value


def _call(name, *arguments):
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


class _Instrument(ast.NodeTransformer):
    def visit(self, node):
        self.generic_visit(node)
        match node:
            case ast.Call(func=ast.Attribute(attr=name)) if name in INEXACT:
                return node
            case ast.Call(func=ast.Attribute(attr="astype") as method, args=[dtype]):
                method.value = _call("_castable", method.value, dtype)
            case ast.Assign(targets=[ast.Subscript() as target]):
                node.value = _call("_stored", node.value, target.value)
                _copy_mask(target)
            case ast.AugAssign(target=target):
                _copy_mask(target)
                return [node, ast.Expr(_call("_seen", target))]
            case ast.While():
                node.test = _call("_seen", node.test)
        return _call("_seen", node) if isinstance(node, _CHECKED) else node


def _copy_mask(target):
    """A mask may be a view of the array that is written."""
    if isinstance(target, ast.Subscript) and not isinstance(target.slice, ast.Slice | ast.Tuple):
        target.slice = _call("_copied", target.slice)


@functools.lru_cache(4096)
def _instrumented(line):
    """Work a line at a time, so that a growing function is not parsed again and again."""
    text = line.lstrip()
    indent = line[: len(line) - len(text)]
    if text.startswith(("else", "def ")):
        return line
    prefix = "el" if text.startswith("elif ") else ""
    is_header = text.endswith(":")
    tree = _Instrument().visit(ast.parse(text.removeprefix(prefix) + " pass" * is_header))
    lines = ast.unparse(tree).splitlines()
    return indent + prefix + (lines[0] if is_header else "; ".join(lines))


def namespace():
    return {"np": np, "math": math, "filled": filled, "shared": shared, "world": world}


@functools.lru_cache(16)
def maker(call):
    """Give the function that makes fresh arguments, from its lines."""
    exec("\n    ".join(["def make():", *call]), names := namespace())
    return names["make"]


def run(lines, calls, errors=()):
    """Give, for each call, what `observe` gives and the variables at the first `_probe(locals())`.

    Raise `Unfit` on a warning, and on an exception that is not one of `errors`.
    """

    def seen(value):
        nonlocal budget
        budget -= 1
        require(budget > 0)
        _require_exact(value)
        return value

    def probe(variables):
        if not probed:
            probed.update(variables)

    names = namespace()
    names.update(_seen=seen, _probe=probe, _castable=_castable, _stored=_stored, _copied=_copied)
    source, runs = "\n".join(map(_instrumented, lines)), []
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", _MAKES_NAN)
        exec(source, names)
        for call in calls:
            budget, probed = _MOST_VALUES, {}
            try:
                observed = observe(names["f"], maker(call), errors)
            except Exception as error:
                raise Unfit from error
            for base in observed[1]:
                _require_exact(base)
            runs.append((observed, probed))
    return runs

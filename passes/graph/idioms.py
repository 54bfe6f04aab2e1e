"""Layer norms, GELUs and attention that exporters have written out in smaller operators."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from ...ir import relax, tir
from ...ir.relax import Constant, Expr, call_operator
from ...ir.relax.pattern_shorthands import is_const, is_number, wildcard
from ...ir.relax.patterns import DFPattern, Match, Root, match_all
from ...ir.relax.rewriting import Rules
from ...ir.transform import Pass
from .peephole import Peephole, constant_of, op, permutation_of, same_sizes, sizes_of

__all__ = ["RecognizeIdioms"]

_HEADS_LAST = (0, 2, 1, 3)
_DEEPEST_PRODUCT = 4


def RecognizeIdioms() -> Pass:
    """Recognize `layer_norm`, `gelu`, `attention` and `square`, and merge transposes.

    Only float32 and float64 are rewritten, since half-precision types round after each step.
    """
    return _Recognizer.as_pass("RecognizeIdioms", _RULES)


class _Recognizer(Peephole):
    trigger = op("power", "erf", "mean", "nn.softmax", "nn.log_softmax", "permute_dims", "take")


def _sized(pattern: DFPattern) -> DFPattern:
    """Match a call if its result and its operands are tensors of known sizes."""
    return pattern.where(lambda m: None not in map(sizes_of, (m[pattern], *m[pattern].args)))


def _floating(pattern: DFPattern) -> DFPattern:
    dtypes = ("float32", "float64")
    return _sized(pattern).where(lambda m: m[pattern].struct_info.dtype in dtypes)


def _with_number(name: str, tensor: DFPattern, number: DFPattern) -> DFPattern:
    """Match an operator of a tensor and a number, if broadcasting the number adds no axis."""
    return op(name)(tensor, number).where(lambda m: _scalar(m.value(number), m[tensor]) is not None)


def _scalar(value: Any, tensor: Any) -> float | None:
    """Give the value of a constant that is one finite number, and adds no axis to a tensor."""
    is_scalar = isinstance(value, Constant) and value.data.size == 1
    if not is_scalar or value.data.ndim > tensor.struct_info.ndim:
        return None
    return number if math.isfinite(number := float(value.data.item())) else None


class _Product(DFPattern):
    """A number times one tensor or two, however the factors are ordered and grouped.

    `factor` is matched with the product of the constants, as a float64. Any value is 1 times
    itself. Partial products that have other users are not looked into.
    """

    def __init__(self, factor: DFPattern, *tensors: DFPattern) -> None:
        self._factor, self._tensors = factor, tensors

    def admits(self, root: Root) -> bool:
        return len(self._tensors) == 1 or op("multiply", "divide").admits(root)

    def _matches(self, expr: Expr, so_far: Match) -> Iterator[Match]:
        factor, tensors = _factors(expr, so_far, _DEEPEST_PRODUCT)
        if len(tensors) != len(self._tensors):
            factor, tensors = 1.0, [expr]
        if len(tensors) == len(self._tensors):
            for order in (tensors, tensors[::-1])[: len(tensors)]:
                for match in match_all(self._tensors, order, so_far):
                    yield from self._factor.matches(constant_of(np.array(factor)), match)


def _factors(value: Any, match: Match, depth: int) -> tuple[float, list[Any]]:
    call = match.value_of(value)
    is_product = relax.is_call(call, "relax.multiply", "relax.divide")
    if not is_product or not depth or not match.is_used_once(value):
        return 1.0, [value]
    left, right = call.args  # type: ignore[attr-defined]
    if relax.is_call(call, "relax.divide"):
        if not (divisor := _scalar(right, left)):
            return 1.0, [value]
        factor, tensors = _factors(left, match, depth - 1)
        return factor / divisor, tensors
    for tensor, other in ((left, right), (right, left)):
        if number := _scalar(other, tensor):
            factor, tensors = _factors(tensor, match, depth - 1)
            return factor * number, tensors
    first, second = (_factors(each, match, depth - 1) for each in (left, right))
    return first[0] * second[0], first[1] + second[1]


_x, _index = wildcard(), is_const()


def _sliced(graph: Peephole, take: Any, m: Match) -> Expr | None:
    """Make a slice, which can be fused, of a `take` with one index that is in range."""
    index, axis = m.value(_index).data, take.attrs.axis
    size = None if axis is None else tir.op.constant_of(sizes_of(m[_x])[axis])
    if index.ndim or size is None or not -size <= (place := index.item()) < size:
        return None
    part = graph.call("strided_slice", m[_x], [axis], [place % size], [place % size + 1])
    return call_operator("relax.squeeze", part, [axis])


def _unless_reshaped(graph: Peephole, reshape: Any, m: Match) -> Expr | None:
    return m[_x] if same_sizes(sizes_of(reshape), sizes_of(m[_x])) else None


# GELU: 0.5 * x * (1 + erf(x / sqrt(2))).
_slope = is_number()
_erf = op("erf")(_Product(_slope, _x))
_GELU = _Product(is_number(0.5), _x, _with_number("add", _erf, is_number(1)))


def _gelu(graph: Peephole, call: Any, m: Match) -> Expr | None:
    rounding = float(np.finfo(call.struct_info.dtype.numpy).eps)
    is_exact = math.isclose(m.number(_slope), math.sqrt(0.5), rel_tol=2 * rounding)
    return call_operator("relax.nn.gelu", m[_x]) if is_exact else None


# Layer norm: (x - mean) / sqrt(variance + epsilon) * gamma + beta.
_gamma, _beta, _epsilon = wildcard(), wildcard(), is_number()
_mean = op("mean")(_x)
_centred = _x - _mean
_variance = op("mean")(op("square")(_centred) | _centred * _centred)
_spread = _with_number("add", _variance, _epsilon)
_LAYER_NORM = (_centred / op("sqrt")(_spread) | _centred * op("rsqrt")(_spread)) * _gamma + _beta


def _kept_axes(mean: Any) -> list[int]:
    """Give the axes of a mean, or none unless it keeps its dimensions."""
    axes = mean.attrs.axis if mean.attrs.keepdims else None
    return sorted(int(axis) % mean.struct_info.ndim for axis in axes or ())


def _layer_norm(graph: Peephole, call: Any, m: Match) -> Expr | None:
    if (sizes := sizes_of(m[_x])) is None or not (axes := _kept_axes(m.value(_mean))):
        return None
    if axes != _kept_axes(m.value(_variance)) or axes[0] + len(axes) != len(sizes):
        return None
    if not all(same_sizes(sizes_of(m[each]), sizes[axes[0] :]) for each in (_gamma, _beta)):
        return None
    operands = m[_x], m[_gamma], m[_beta]
    return call_operator("relax.nn.layer_norm", *operands, axes, m.number(_epsilon))


# Attention over batches and heads: softmax(query @ key * scale + bias) @ values.
_query, _key, _values, _bias = wildcard(), wildcard(), wildcard(), wildcard()
_scales = is_number(), is_number(), is_number()
_scores = op("matmul")(_Product(_scales[1], _query), _Product(_scales[2], _key)).used_once()
_scaled = _Product(_scales[0], _scores).used_once()
_logits = (_scaled | _scaled + _bias).used_once()
_weights = op("nn.softmax")(_logits).used_once()
_ATTENTION = op("matmul")(_weights, _values)


def _attention(graph: Peephole, call: Any, m: Match) -> Expr | None:
    tensors = [m[each] for each in (_query, _key, _values, _logits, _scores)]
    shapes = [sizes_of(each) or () for each in tensors]
    if any(len(shape) != 4 or not same_sizes(shape[:2], shapes[0][:2]) for shape in shapes):
        return None
    if m.value(_weights).attrs.axis not in (-1, 3) or not same_sizes(shapes[3], shapes[4]):
        return None
    if any(each.struct_info.dtype != call.struct_info.dtype for each in tensors):
        return None
    limits, scale = np.finfo(call.struct_info.dtype.numpy), math.prod(map(m.number, _scales))
    if not float(limits.tiny) <= abs(scale) <= float(limits.max):
        return None  # Each factor is in range, but their product is not.
    mixed = graph.call(
        "nn.attention",
        graph.permuted(m[_query], _HEADS_LAST),
        graph.permuted(m[_key], (0, 3, 1, 2)),
        graph.permuted(m[_values], _HEADS_LAST),
        m.found.get(_bias),
        scale,
    )
    return call_operator("relax.permute_dims", mixed, _HEADS_LAST)


def _over_one_run(graph: Peephole, call: Any, m: Match) -> Expr | None:
    """Merge the axes after a softmax's own, along which its vectors run. Each may be short."""
    sizes = sizes_of(m[_x])
    kept = int(call.attrs.axis) % len(sizes) + 1 if len(sizes) > 2 else len(sizes)
    if sum(not tir.op.is_constant(size, 1) for size in sizes[kept:]) < 2:
        return None
    run = reduce(tir.op.multiply, sizes[kept:])
    merged = graph.call("reshape", m[_x], relax.ShapeExpr((*sizes[:kept], run)))
    result = graph.call(call.op.name.removeprefix("relax."), merged, kept - 1)
    return call_operator("relax.reshape", result, relax.ShapeExpr(tuple(sizes)))


_RULES = Rules(
    (op("reshape")(_x, wildcard()), _unless_reshaped),
    (_sized(op("take")(_x, _index)), _sliced),
    (
        _sized(op("permute_dims")(op("permute_dims")(_x))),
        lambda graph, call, m: graph.permuted(call.args[0], permutation_of(call)),
    ),
    (
        _floating(_with_number("power", _x, is_number(2))),
        lambda graph, call, m: call_operator("relax.square", m[_x]),
    ),
    (
        _floating(_with_number("power", _x, is_number(3))),
        lambda graph, call, m: graph.call("square", m[_x]) * m[_x],
    ),
    (_floating(_GELU), _gelu),
    (_floating(_LAYER_NORM), _layer_norm),
    (_floating(_ATTENTION), _attention),
    (_sized(op("nn.softmax", "nn.log_softmax")(_x)), _over_one_run),
)

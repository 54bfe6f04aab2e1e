"""Converters for the random operators, and for `Dropout`.

Each run of a node asks the runtime for a new key. An element is a hash of that key and its index,
so kernels need no state, and their results do not depend on the number of threads.
"""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ....backends.calling.random_keys import NEXT_KEY
from ....ir import relax, tir
from ....ir.dtype import FLOAT32, FLOAT64, DataType
from ....ir.error import InvalidTypeError, InvalidValueError
from ....ir.frontend.control import branch
from ....ir.frontend.graph import GraphBuilder
from ....ir.frontend.sizes import Size
from ....ir.operators.shapes import stage
from ....ir.relax import const
from ....ir.relax.builtins import call_dps_packed
from ....ir.te import Tensor
from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS
from ..node import Node, converts
from ..reading import element_type
from .kernels import computed

__all__: list[str] = []

_Distribution = Callable[[PrimExpr, PrimExpr, DataType], PrimExpr]
"""From a key and the index of an element, to its value in a dtype."""

_ordinals: WeakKeyDictionary[GraphBuilder, Iterator[int]] = WeakKeyDictionary()


def _key(node: Node) -> Any:
    graph, seed = node.graph, node.attribute("seed", None)
    # The identifier is the same in every form of a model, so they all continue one stream.
    identifier = zlib.crc32("/".join(graph.path).encode())
    bits = -1 if seed is None else int(np.float64(seed).view(np.uint64)) % (2**63 - 1)
    # The ordinal makes every call unlike the others, so that none are merged.
    request = const([identifier, bits, next(_ordinals.setdefault(graph, count()))], "int64")
    return graph.bind(call_dps_packed(NEXT_KEY, (request,), relax.TensorStructInfo([1], "uint64")))


def _word(number: int) -> PrimExpr:
    return tir.const(number, "uint64")


def _hashed(key: PrimExpr, index: PrimExpr) -> PrimExpr:
    """Give the output of SplitMix64 at an index."""
    bits = key + op.cast(index, "uint64") * _word(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> _word(shift))) * _word(factor)
    return bits ^ (bits >> _word(31))


def _fraction(bits: PrimExpr, width: int, dtype: DataType) -> PrimExpr:
    """Give the leading bits of a word as a number from 0 to below 1."""
    whole = op.cast(bits >> _word(64 - width), "int32" if width < 32 else "int64")
    return op.cast(whole, dtype) * tir.const(2.0**-width, dtype)


def _uniform(key: PrimExpr, index: PrimExpr, dtype: DataType) -> PrimExpr:
    return _fraction(_hashed(key, index), 53 if dtype is FLOAT64 else 24, dtype)


def _normal(key: PrimExpr, index: PrimExpr, dtype: DataType) -> PrimExpr:
    """Box and Muller's transform. In float32, one hash has the bits for both of its numbers."""
    if dtype is FLOAT64:
        height, turn = (
            _uniform(key, 2 * index, dtype) + 2.0**-53,
            _uniform(key, 2 * index + 1, dtype),
        )
    else:
        bits = _hashed(key, index)
        height = _fraction(bits, 31, dtype) + 2.0**-31
        turn = _fraction(bits << _word(40), 24, dtype)
    radius = MATH_FUNCTIONS["sqrt"](MATH_FUNCTIONS["log"](height) * -2.0)
    return radius * MATH_FUNCTIONS["cos"](turn * math.tau)


def _drawn(node: Node, distribution: _Distribution, shape: Sequence[Size], dtype: DataType) -> Any:
    """Give new values, in float64 for that dtype and else in float32."""
    wide = FLOAT64 if dtype is FLOAT64 else FLOAT32

    def random(key: Tensor) -> Tensor:
        def element(*at: PrimExpr) -> PrimExpr:
            pairs = zip((op.cast(each, "int64") for each in at), shape, strict=True)
            index = reduce(
                lambda sofar, pair: sofar * pair[1] + pair[0], pairs, op.cast(0, "int64")
            )
            return distribution(key(0), index, wide)

        return stage(shape, element, "random")

    return computed(node, random, _key(node))


def _result_type(node: Node, default: DataType) -> DataType:
    return element_type(code) if (code := node.attribute("dtype", 0)) else default


def _below(limit: float, dtype: DataType) -> float:
    """Give the greatest number of a dtype that is less than a limit."""
    nearest = np.array(limit, dtype.numpy)
    lower = np.nextafter(nearest, np.array(-np.inf, dtype.numpy))
    return float(nearest if float(nearest) < limit else lower)


@converts("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def _random(node: Node) -> Any:
    is_like, is_normal = node.op_type.endswith("Like"), "Normal" in node.op_type
    shape = node.shape() if is_like else node.attribute("shape")
    node.sizes.require_shape(shape)
    if not (dtype := _result_type(node, node.dtype() if is_like else FLOAT32)).is_float:
        raise InvalidTypeError(f"it gives floats, not {dtype}")
    if is_normal:
        offset, scale = node.attribute("mean", 0.0), node.attribute("scale", 1.0)
    else:
        offset, high = node.attribute("low", 0.0), node.attribute("high", 1.0)
        scale = high - offset
    x = _drawn(node, _normal if is_normal else _uniform, shape, dtype)
    x = node.call("add", node.call("multiply", x, node.number(scale, x)), node.number(offset, x))
    if not is_normal and scale > 0:  # Rounding could reach the upper bound, which is excluded.
        x = node.call("minimum", x, node.number(_below(high, dtype), x))
    return node.cast(x, dtype)


@converts("Bernoulli", since=15)
def _bernoulli(node: Node) -> Any:
    drawn = _drawn(node, _uniform, node.shape(), node.dtype())
    is_one = node.call("less", drawn, node.cast(0, node.dtype(drawn)))
    return node.cast(is_one, _result_type(node, node.dtype()))


@converts("Multinomial", since=7)
def _multinomial(node: Node) -> Any:
    call, (batch, classes) = node.call, node.shape()
    samples, dtype = node.attribute("sample_size", 1), _result_type(node, DataType("int32"))
    if samples < 0 or dtype not in ("int32", "int64"):
        raise InvalidValueError(f"it cannot give {samples} sample(s) of {dtype}")
    node.sizes.require(classes >= 1, "it needs at least one class")
    logits = node.cast(0, FLOAT64)
    weights = call("exp", call("subtract", logits, call("max", logits, [1], True)))
    totals = call("expand_dims", call("cumsum", weights, 1), [1])
    whole = call("take", totals, const([-1], "int64"), 2)
    points = call("multiply", _drawn(node, _uniform, [batch, samples, 1], FLOAT64), whole)
    return call("sum", node.cast(call("less_equal", totals, points), dtype), [2], False)


@converts("Dropout", since=7)
def _dropout(node: Node) -> Any:
    for name in ("ratio", "seed"):  # Only training reads them, and it needs opset 12.
        node.attribute(name, None)
    call, wanted = node.call, 1 + node.wants(1)

    def inference() -> list[Any]:
        if wanted == 1:
            return [node[0]]
        return [node[0], call("ones", node.shape(), "bool" if node.opset >= 10 else node.dtype())]

    def training() -> list[Any]:
        drawn = _drawn(node, _uniform, node.shape(), node.dtype())
        wide, (zero, one) = node.dtype(drawn), (node.number(k, drawn) for k in (0, 1))
        ratio = const(0.5, wide) if node[1] is None else node.cast(node.as_scalar(1), wide)
        fits = call("logical_and", call("less_equal", zero, ratio), call("less", ratio, one))
        (is_valid,) = node.extents(node.cast(fits, "int64"))
        node.sizes.require(node.sizes.equal(is_valid, 1), "its ratio must be from 0 to below 1")
        is_kept = call("less_equal", ratio, drawn)
        factor = call("where", is_kept, call("divide", one, call("subtract", one, ratio)), zero)
        result = node.cast(call("multiply", node.cast(0, wide), factor), node.dtype())
        return [result, is_kept][:wanted]

    return inference() if node[2] is None else branch(node.graph, node[2], training, inference)

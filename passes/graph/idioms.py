"""Layer norms, GELUs and attention that exporters have spelt in smaller operators."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...ir import relax, tir
from ...ir.operators.shapes import same_size
from ...ir.relax import Constant, Expr, Var
from ...ir.transform import Pass
from .peephole import Peephole, permutation_of, sizes_of

__all__ = ["RecognizeIdioms"]

_HEADS_LAST = (0, 2, 1, 3)
_LONGEST_PRODUCT = 4


def RecognizeIdioms() -> Pass:
    """Put `layer_norm`, `gelu`, `attention` and `square` for their spellings, and merge transposes.

    Only float32 and float64 are rewritten, since half-precision types round after each step.
    """
    return _Recognizer.as_pass("RecognizeIdioms")


def _number(value: Any, like: Any) -> float | None:
    """Give the value of a constant that is one finite number, and adds no axis to a tensor."""
    is_scalar = isinstance(value, Constant) and value.data.size == 1
    if not is_scalar or value.data.ndim > like.struct_info.ndim:
        return None
    return number if math.isfinite(number := float(value.data.item())) else None


def _is_near(number: float | None, exact: float, tensor: Any) -> bool:
    rounding = float(np.finfo(tensor.struct_info.dtype.numpy).eps)
    return number is not None and math.isclose(number, exact, rel_tol=2 * rounding)


def _either_way(call: Any) -> Iterator[tuple[Any, Any]]:
    return iter((call.args, call.args[::-1]) if call else ())


def _same_sizes(one: Any, other: Any) -> bool:
    return len(one) == len(other) and all(map(same_size, one, other))


class _Recognizer(Peephole):
    triggers = tuple(
        f"relax.{name}" for name in ("power", "erf", "mean", "nn.softmax", "permute_dims", "take")
    )

    def rewritten(self, var: Var, value: Any) -> Expr | None:
        operands: Any = getattr(value, "args", ())
        if relax.is_call(value, "relax.reshape") and None not in map(
            sizes_of, (value, operands[0])
        ):
            return operands[0] if _same_sizes(sizes_of(value), sizes_of(operands[0])) else None
        if sizes_of(value) is None or any(sizes_of(each) is None for each in operands):
            return None
        if relax.is_call(value, "relax.take") and isinstance(operands[1], Constant):
            return self._taken(value)
        if relax.is_call(value, "relax.permute_dims") and self.maker(operands[0], "permute_dims"):
            return self.permuted(operands[0], permutation_of(value))  # type: ignore[no-any-return]
        if not operands or value.struct_info.dtype not in ("float32", "float64"):
            return None
        match value.op.name.removeprefix("relax."):
            case "power" if _number(operands[1], operands[0]) == 2:
                return relax.call_operator("relax.square", operands[0])
            case "power" if _number(operands[1], operands[0]) == 3:
                square = self.call("square", operands[0])
                return relax.call_operator("relax.multiply", square, operands[0])
            case "multiply" | "divide":
                return self._gelu(value)
            case "add":
                return self._layer_norm(value)
            case "matmul":
                return self._attention(value)
        return None

    def _taken(self, call: Any) -> Expr | None:
        """Make a slice, which can be fused, of a `take` with one index that is in range."""
        (x, index), axis = call.args, call.attrs.axis
        size = None if axis is None else tir.op.constant_of(sizes_of(x)[axis])
        if index.data.ndim or size is None or not -size <= (place := index.data.item()) < size:
            return None
        part = self.call("strided_slice", x, [axis], [place % size], [place % size + 1])
        return relax.call_operator("relax.squeeze", part, [axis])

    def _product(self, value: Any, depth: int = _LONGEST_PRODUCT) -> tuple[float, list[Any]]:
        """Give a value as a number times some tensors."""
        call = self.maker(value, "multiply", "divide")
        if call is None or not depth or not (value is call or self.is_used_once(value)):
            return 1.0, [value]
        left, right = call.args
        if relax.is_call(call, "relax.divide"):
            if not (divisor := _number(right, left)):
                return 1.0, [value]
            factor, tensors = self._product(left, depth - 1)
            return factor / divisor, tensors
        for tensor, other in _either_way(call):
            if number := _number(other, tensor):
                factor, tensors = self._product(tensor, depth - 1)
                return factor * number, tensors
        parts = [self._product(each, depth - 1) for each in call.args]
        return parts[0][0] * parts[1][0], parts[0][1] + parts[1][1]

    def _scaled(self, value: Any) -> tuple[float, Any]:
        factor, tensors = self._product(value)
        return (factor, tensors[0]) if len(tensors) == 1 else (1.0, value)

    def _gelu(self, call: Any) -> Expr | None:
        """Find `0.5 * x * (1 + erf(x / sqrt(2)))`, with its factors in any order."""
        factor, tensors = self._product(call)
        if factor != 0.5 or len(tensors) != 2:
            return None
        for x, gate in (tensors, tensors[::-1]):
            for curve, one in _either_way(self.maker(gate, "add")):
                if (erf := self.maker(curve, "erf")) and _number(one, curve) == 1:
                    slope, argument = self._scaled(erf.args[0])
                    if argument is x and _is_near(slope, math.sqrt(0.5), x):
                        return relax.call_operator("relax.nn.gelu", x)
        return None

    def _mean(self, value: Any) -> tuple[Any, list[int]]:
        """Give the operand and the axes of a mean that keeps its dimensions."""
        call = self.maker(value, "mean")
        if call is None or not call.attrs.keepdims or not call.attrs.axis:
            return None, []
        return call.args[0], sorted(int(a) % call.struct_info.ndim for a in call.attrs.axis)

    def _squared(self, value: Any) -> Any:
        call = self.maker(value, "square", "multiply")
        return call.args[0] if call and call.args[0] is call.args[-1] else None

    def _over_root(self, value: Any) -> Iterator[tuple[Any, Any]]:
        """Yield `a` and `b` for each reading of a value as `a / sqrt(b)`."""
        if (call := self.maker(value, "divide")) and (root := self.maker(call.args[1], "sqrt")):
            yield call.args[0], root.args[0]
        for tensor, factor in _either_way(self.maker(value, "multiply")):
            if root := self.maker(factor, "rsqrt"):
                yield tensor, root.args[0]

    def _standardized(self, value: Any) -> Iterator[tuple[Any, list[int], float]]:
        for centred, spread in self._over_root(value):
            if (difference := self.maker(centred, "subtract")) is None:
                continue
            x, (averaged, axes) = difference.args[0], self._mean(difference.args[1])
            for variance, small in _either_way(self.maker(spread, "add")):
                (squares, again), epsilon = self._mean(variance), _number(small, variance)
                if averaged is x and again == axes and epsilon is not None:
                    if self._squared(squares) is centred:
                        yield x, axes, epsilon

    def _layer_norm(self, call: Any) -> Expr | None:
        for scaled, beta in _either_way(call):
            for normal, gamma in _either_way(self.maker(scaled, "multiply")):
                for x, axes, epsilon in self._standardized(normal):
                    sizes, weights = sizes_of(x), (sizes_of(gamma), sizes_of(beta))
                    if sizes is None or None in weights or axes[0] + len(axes) != len(sizes):
                        continue
                    if all(_same_sizes(each, sizes[axes[0] :]) for each in weights):
                        operands = x, gamma, beta, axes, epsilon
                        return relax.call_operator("relax.nn.layer_norm", *operands)
        return None

    def _scores(self, value: Any) -> Iterator[tuple[Any, float, Any]]:
        """Yield each reading of a value as `matmul * scale + bias`. The bias may be None."""
        for scores, bias in ((value, None), *_either_way(self.maker(value, "add"))):
            scale, product = self._scaled(scores)
            call = self.maker(product, "matmul")
            if call and self.is_used_once(product) and self.is_used_once(scores):
                yield call, scale, bias

    def _attention(self, call: Any) -> Expr | None:
        """Find `softmax(q @ k * scale + bias) @ v` over batches and heads."""
        weights, values = call.args
        softmax = self.maker(weights, "nn.softmax")
        if softmax is None or softmax.attrs.axis not in (-1, 3) or not self.is_used_once(weights):
            return None
        logits = softmax.args[0]
        for product, scale, bias in self._scores(logits) if self.is_used_once(logits) else ():
            (by_query, query), (by_key, key) = map(self._scaled, product.args)
            tensors = query, key, values, logits, product
            shapes = [sizes_of(each) or () for each in tensors]
            if any(
                len(shape) != 4 or not _same_sizes(shape[:2], shapes[0][:2]) for shape in shapes
            ):
                continue
            dtypes = {each.struct_info.dtype for each in (*tensors, call)}
            if len(dtypes) > 1 or not _same_sizes(shapes[3], shapes[4]):
                continue
            limits, scale = np.finfo(dtypes.pop().numpy), scale * by_query * by_key
            if (
                not float(limits.tiny) <= abs(scale) <= float(limits.max)
            ):  # Its factors are in range.
                continue
            mixed = self.call(
                "nn.attention",
                self.permuted(query, _HEADS_LAST),
                self.permuted(key, (0, 3, 1, 2)),
                self.permuted(values, _HEADS_LAST),
                bias,
                scale,
            )
            return relax.call_operator("relax.permute_dims", mixed, _HEADS_LAST)
        return None

"""Batch norms, and the constant factors and terms that follow them or a convolution."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...ir import relax, tir
from ...ir.relax import Constant, Expr, Var
from ...ir.transform import Pass
from .peephole import Peephole, constant_of, sizes_of

__all__ = ["CONVOLUTIONS", "FoldBatchNorm"]

CONVOLUTIONS = ("nn.conv1d", "nn.conv2d", "nn.conv3d")
_STEPS = ("relax.add", "relax.subtract", "relax.multiply", "relax.divide")


def FoldBatchNorm() -> Pass:
    """Make one factor and one term for each channel of a batch norm and the steps that follow it.

    After a convolution with constant weights, factors that shrink go into those weights.
    """
    return _Folder.as_pass("FoldBatchNorm")


class _Line(NamedTuple):
    """`source * scale + shift`, with a float64 pair for each channel."""

    source: Any
    axis: int
    scale: NDArray[Any]
    shift: NDArray[Any]
    convolution: Any = None
    """The call that makes the source, if its weights may take the scale."""


def _identity(source: Any, axis: int, convolution: Any = None) -> _Line | None:
    sizes = sizes_of(source)
    # Half-precision types round after each step, which folding would skip.
    if sizes is None or source.struct_info.dtype not in ("float32", "float64"):
        return None
    if (count := tir.op.constant_of(sizes[axis])) is None:
        return None
    return _Line(source, axis % len(sizes), np.ones(count), np.zeros(count), convolution)


def _by_channel(value: Any, line: _Line) -> Any:
    rank = line.source.struct_info.ndim
    if not isinstance(value, Constant) or value.data.ndim > rank:
        return None
    shape = (1,) * (rank - value.data.ndim) + value.data.shape
    fits = value.data.size == shape[line.axis] and value.data.size in (1, line.scale.size)
    return np.array(value.data, np.float64).ravel() if fits else None


def _along(values: NDArray[Any], axis: int, rank: int) -> NDArray[Any]:
    return values.reshape(-1, *[1] * (rank - 1 - axis))


class _Folder(Peephole):
    triggers = tuple(f"relax.{name}" for name in ("nn.batch_norm", *CONVOLUTIONS))

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._lines: dict[tuple[relax.Id, int], _Line] = {}

    def rewritten(self, var: Var, value: Any) -> Expr | None:
        line = None
        # A factor that underflows to 0 would turn an infinity into a NaN.
        with np.errstate(all="ignore", under="raise"), suppress(FloatingPointError):
            if isinstance(value, relax.TupleGetItem):
                line = self._normalized(value)
            elif relax.is_call(value, *_STEPS):
                line = self._stepped(value)
        with np.errstate(all="ignore"):
            result = None if line is None else self._spelt(line)
        if line is not None and result is not None:
            self._lines[var.vid, self.epoch] = line
        return result

    def _line_to(self, tensor: Any) -> _Line | None:
        if not self.is_used_once(tensor):
            return None
        call = self.maker(tensor, *CONVOLUTIONS)
        known = self._lines.get((tensor.vid, self.epoch))
        if known is None and call and isinstance(call.args[1], Constant):
            return _identity(tensor, call.attrs.out_layout.index("C"), call)
        return known

    def _normalized(self, field: relax.TupleGetItem) -> _Line | None:
        call = self.maker(field.tuple_value, "nn.batch_norm")
        if field.index or call is None or call.attrs.training:
            return None
        data, *statistics = call.args
        if not all(isinstance(each, Constant) for each in statistics):
            return None
        alone, line = _identity(data, call.attrs.axis), self._line_to(data)
        if alone is None:
            return None
        line = line if line is not None and line.axis == alone.axis else alone
        gamma, beta, mean, variance = (np.array(each.data, np.float64) for each in statistics)
        factor = (gamma if call.attrs.scale else 1) / np.sqrt(variance + call.attrs.epsilon)
        shift = (line.shift - mean) * factor + (beta if call.attrs.center else 0)
        return line._replace(scale=line.scale * factor, shift=shift)

    def _stepped(self, call: Any) -> _Line | None:
        name, (tensor, other) = call.op.name.removeprefix("relax."), call.args
        if isinstance(tensor, Constant) and name in ("add", "multiply"):
            tensor, other = other, tensor
        line = self._line_to(tensor)
        if line is None or (numbers := _by_channel(other, line)) is None:
            return None
        step = getattr(np, name)
        scale = step(line.scale, numbers) if name in ("multiply", "divide") else line.scale
        return line._replace(scale=scale, shift=step(line.shift, numbers))

    def _spelt(self, line: _Line) -> Expr | None:
        result, held = line.source, line.source.struct_info
        scale, shift = (each.astype(held.dtype.numpy) for each in (line.scale, line.shift))
        limits = np.finfo(scale.dtype)
        is_normal = (line.scale == 0) | (abs(scale) >= limits.tiny)
        # A larger term could bring a product that has overflowed back into range.
        is_small = abs(shift) < limits.max * limits.eps / 4
        if not (np.isfinite(scale) & is_normal & is_small).all():
            return None
        if (scale != 1).any():
            if (folded := self._with_scaled_weights(line.convolution, scale)) is not None:
                result = folded
            else:
                factors = constant_of(_along(scale, line.axis, held.ndim))
                result = self.call("multiply", result, factors)
        terms = constant_of(_along(shift, line.axis, held.ndim))
        return relax.call_operator("relax.add", result, terms)

    def _with_scaled_weights(self, call: Any, scale: NDArray[Any]) -> Expr | None:
        if call is None or (weights := np.asarray(call.args[1].data)).dtype != scale.dtype:
            return None
        scaled = weights * _along(scale, call.attrs.kernel_layout.index("O"), weights.ndim)
        # Larger weights could overflow in terms that cancel, and a new 0 makes NaN of an infinity.
        if (abs(scale) > 1).any() or np.count_nonzero(scaled) < np.count_nonzero(weights):
            return None
        return self.builder_.emit(call.replace(args=(call.args[0], constant_of(scaled))))

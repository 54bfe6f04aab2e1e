"""Folding batch norms, and the constants after them or a convolution, to scale and shift."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...ir import relax, tir
from ...ir.operators import Trait
from ...ir.relax import Constant, Expr, Var
from ...ir.relax.pattern_shorthands import is_const, wildcard
from ...ir.relax.patterns import Match, has_trait
from ...ir.relax.rewriting import Rules
from ...ir.transform import Pass
from .peephole import Peephole, constant_of, op, sizes_of

__all__ = ["FoldBatchNorm"]

_data, _operand = wildcard(), is_const()
_statistics = [is_const() for _ in ("gamma", "beta", "mean", "variance")]
_BATCH_NORM = op("nn.batch_norm")(_data, *_statistics).has_attr({"training": False})
_ARITHMETIC = op("add", "subtract", "multiply", "divide")(_data, _operand)
_CONVOLUTION = has_trait(Trait.CONVOLUTION)(wildcard(), is_const())


def FoldBatchNorm() -> Pass:
    """Fold a batch norm and the arithmetic after it to one scale and one shift for each channel.

    After a convolution with constant weights, factors that shrink go into those weights.
    """
    return _Folder.as_pass("FoldBatchNorm", _RULES)


class _Affine(NamedTuple):
    """`source * scale + shift`, with a float64 pair for each channel."""

    source: Any
    axis: int
    scale: NDArray[Any]
    shift: NDArray[Any]
    convolution: Any = None
    """The call that makes the source, if its weights may take the scale."""


def _identity(source: Any, axis: int, convolution: Any = None) -> _Affine | None:
    sizes = sizes_of(source)
    # Half-precision types round after each step, which folding would skip.
    if sizes is None or source.struct_info.dtype not in ("float32", "float64"):
        return None
    if (count := tir.op.constant_of(sizes[axis])) is None:
        return None
    return _Affine(source, axis % len(sizes), np.ones(count), np.zeros(count), convolution)


def _by_channel(value: Constant, affine: _Affine) -> Any:
    rank = affine.source.struct_info.ndim
    if value.data.ndim > rank:
        return None
    shape = (1,) * (rank - value.data.ndim) + value.data.shape
    fits = value.data.size == shape[affine.axis] and value.data.size in (1, affine.scale.size)
    return np.array(value.data, np.float64).ravel() if fits else None


def _along(values: NDArray[Any], axis: int, rank: int) -> NDArray[Any]:
    return values.reshape(-1, *[1] * (rank - 1 - axis))


class _Folder(Peephole):
    trigger = op("nn.batch_norm") | has_trait(Trait.CONVOLUTION)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._known: dict[tuple[relax.Id, int], _Affine] = {}
        """What each variable that was rewritten holds, so that the next step can extend it."""

    def _affine_of(self, tensor: Any, m: Match) -> _Affine | None:
        """Describe a tensor that is a convolution or an earlier fold, and has no other user."""
        if not isinstance(tensor, Var) or not m.is_used_once(tensor):
            return None
        known = self._known.get((tensor.vid, self.epoch))
        if known is None and (found := next(_CONVOLUTION.matches(tensor, m), None)):
            call = found.value(_CONVOLUTION)
            call = call.replace(args=(call.args[0], found.value_of(call.args[1])))
            return _identity(tensor, call.attrs.out_layout.index("C"), call)
        return known

    def batch_norm(self, field: Expr, m: Match) -> Expr | None:
        attrs = m.value(_BATCH_NORM).attrs
        alone, before = _identity(m[_data], attrs.axis), self._affine_of(m[_data], m)
        if alone is None:
            return None
        before = before if before is not None and before.axis == alone.axis else alone
        gamma, beta, mean, variance = (np.array(m.value(e).data, np.float64) for e in _statistics)

        def normalized() -> tuple[Any, Any]:
            factor = (gamma if attrs.scale else 1) / np.sqrt(variance + attrs.epsilon)
            shift = (before.shift - mean) * factor + (beta if attrs.center else 0)
            return before.scale * factor, shift

        return self._folded(before, normalized)

    def arithmetic(self, call: Any, m: Match) -> Expr | None:
        before = self._affine_of(m[_data], m)
        if before is None or (numbers := _by_channel(m.value(_operand), before)) is None:
            return None
        step = getattr(np, call.op.name.removeprefix("relax."))

        def stepped() -> tuple[Any, Any]:
            scales = step in (np.multiply, np.divide)
            scale = step(before.scale, numbers) if scales else before.scale
            return scale, step(before.shift, numbers)

        return self._folded(before, stepped)

    def _folded(self, before: _Affine, compute: Callable[[], tuple[Any, Any]]) -> Expr | None:
        """Emit the source with the scale and shift that a function computes, if that is safe."""
        try:
            with np.errstate(all="ignore", under="raise"):
                scale, shift = compute()
        except FloatingPointError:
            return None  # A factor that underflows to 0 would turn an infinity into a NaN.
        after = before._replace(scale=scale, shift=shift)
        with np.errstate(all="ignore"):
            if (result := self._emitted(after)) is not None:
                self._known[self.current.vid, self.epoch] = after
        return result

    def _emitted(self, affine: _Affine) -> Expr | None:
        result, held = affine.source, affine.source.struct_info
        scale, shift = (each.astype(held.dtype.numpy) for each in (affine.scale, affine.shift))
        limits = np.finfo(scale.dtype)
        is_normal = (affine.scale == 0) | (abs(scale) >= limits.tiny)
        # A larger term could bring a product that has overflowed back into range.
        is_small = abs(shift) < limits.max * limits.eps / 4
        if not (np.isfinite(scale) & is_normal & is_small).all():
            return None
        if (scale != 1).any():
            if (folded := self._with_scaled_weights(affine.convolution, scale)) is not None:
                result = folded
            else:
                factors = constant_of(_along(scale, affine.axis, held.ndim))
                result = self.call("multiply", result, factors)
        terms = constant_of(_along(shift, affine.axis, held.ndim))
        return relax.call_operator("relax.add", result, terms).with_type(held)

    def _with_scaled_weights(self, call: Any, scale: NDArray[Any]) -> Expr | None:
        if call is None or (weights := np.asarray(call.args[1].data)).dtype != scale.dtype:
            return None
        scaled = weights * _along(scale, call.attrs.kernel_layout.index("O"), weights.ndim)
        # Larger weights could overflow in terms that cancel, and a new 0 makes NaN of an infinity.
        if (abs(scale) > 1).any() or np.count_nonzero(scaled) < np.count_nonzero(weights):
            return None
        return self.builder_.emit(call.replace(args=(call.args[0], constant_of(scaled))))


_RULES = Rules((_BATCH_NORM[0], _Folder.batch_norm), (_ARITHMETIC, _Folder.arithmetic))

"""A transposed convolution as a plain one, which multiplies no inserted zeros.

This is the polyphase decomposition. Outputs whose indices are equal modulo the stride form a phase,
and use the same kernel taps. So each phase is a plain convolution with fewer taps. The phases
become extra output channels, and run as one convolution if they have equally many taps.
"""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...ir import relax
from .peephole import constant_of, sizes_of

__all__ = ["by_phases", "has_phases"]


def has_phases(taps: Sequence[int], attrs: Any) -> bool:
    """Tell whether each phase has a tap, and the phases give every output."""
    after = attrs.padding[len(taps) :]
    has_taps = all(n >= stride for n, stride in zip(taps, attrs.strides, strict=True))
    is_reached = all(extra <= end for extra, end in zip(attrs.output_padding, after, strict=True))
    return has_taps and is_reached and attrs.groups == 1 and set(attrs.dilation) == {1}


def _interleaved(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    return [each for pair in zip(first, second, strict=True) for each in pair]


def _phase_kernels(weights: NDArray[Any], strides: Sequence[int]) -> list[NDArray[Any]]:
    """Give the weights of each phase, as (outputs, taps..., inputs). The first has most taps."""
    axes = tuple(range(2, weights.ndim))
    return [
        np.flip(weights[:, :, *map(slice, phase, repeat(None), strides)], axes).transpose(
            1, *axes, 0
        )
        for phase in np.ndindex(*strides)
    ]


def by_phases(
    call: Callable[..., Any], image: Any, weights: NDArray[Any], attrs: Any, layout: str
) -> Any:
    """Emit it through `call`, for channels last and weights as (inputs, outputs, taps...)."""
    (_, outputs, *taps), strides = weights.shape, attrs.strides
    rank, kernels = len(taps), _phase_kernels(weights, strides)
    longest = kernels[0].shape[1:-1]
    # Zeros for the taps that a phase lacks could make NaNs, so uneven phases run apart.
    if all(each.shape == kernels[0].shape for each in kernels):
        kernels = [np.concatenate(kernels)]
    parts = [
        call(
            f"nn.conv{rank}d",
            image,
            constant_of(kernel),
            padding=[n - 1 for n in (*kernel.shape[1:-1], *longest)],
            data_layout=layout,
            kernel_layout=f"O{layout[1:-1]}I",
            out_dtype=attrs.out_dtype,
        )
        for kernel in kernels
    ]
    together = call("concat", relax.Tuple(tuple(parts)), axis=-1) if parts[1:] else parts[0]
    batch, *places, _ = sizes_of(together)
    axes = range(1, rank + 1)
    apart = call("reshape", together, [batch, *places, *strides, outputs])
    order = [0, *_interleaved(axes, [axis + rank for axis in axes]), 2 * rank + 1]
    sizes = [size * stride for size, stride in zip(places, strides, strict=True)]
    whole = call("reshape", call("permute_dims", apart, order), [batch, *sizes, outputs])
    crops: list[int] = []
    for axis, extra in enumerate(attrs.output_padding):
        beyond = -taps[axis] % strides[axis]  # What the shorter phases give after the last output.
        crops += -attrs.padding[axis], extra - attrs.padding[rank + axis] - beyond
    return call("nn.pad", whole, [0, 0, *crops, 0, 0]) if any(crops) else whole

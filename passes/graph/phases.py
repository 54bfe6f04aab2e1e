"""A transposed convolution as a plain one, which multiplies no inserted zeros.

Outputs whose places are equal modulo the stride, a phase, use the same taps. So each phase is a
plain convolution with fewer taps. All phases run as one, as extra output channels.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .peephole import constant_of, sizes_of

__all__ = ["by_phases", "has_phases"]


def has_phases(taps: Sequence[int], attrs: Any) -> bool:
    """Tell whether each phase has equally many taps. Zeros for missing ones could make NaNs."""
    after = attrs.padding[len(taps) :]
    is_even = all(n and n % stride == 0 for n, stride in zip(taps, attrs.strides, strict=True))
    is_reached = all(extra <= end for extra, end in zip(attrs.output_padding, after, strict=True))
    return is_even and is_reached and attrs.groups == 1 and set(attrs.dilation) == {1}


def _interleaved(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    return [each for pair in zip(first, second, strict=True) for each in pair]


def by_phases(
    call: Callable[..., Any], image: Any, weights: NDArray[Any], attrs: Any, layout: str
) -> Any:
    """Emit it through `call`, for channels last and weights as (inputs, outputs, taps...)."""
    (inputs, outputs, *taps), strides = weights.shape, attrs.strides
    rank, own = len(taps), [n // stride for n, stride in zip(taps, strides, strict=True)]
    steps, phases = range(2, 2 + 2 * rank, 2), range(3, 3 + 2 * rank, 2)
    flipped = np.flip(weights.reshape(inputs, outputs, *_interleaved(own, strides)), tuple(steps))
    kernel = flipped.transpose(*phases, 1, *steps, 0).reshape(-1, *own, inputs)
    together = call(
        f"nn.conv{rank}d",
        image,
        constant_of(kernel),
        padding=[n - 1 for n in own],
        data_layout=layout,
        kernel_layout=f"O{layout[1:-1]}I",
        out_dtype=attrs.out_dtype,
    )
    batch, *places, _ = sizes_of(together)
    axes = range(1, rank + 1)
    apart = call("reshape", together, [batch, *places, *strides, outputs])
    order = [0, *_interleaved(axes, [axis + rank for axis in axes]), 2 * rank + 1]
    sizes = [size * stride for size, stride in zip(places, strides, strict=True)]
    whole = call("reshape", call("permute_dims", apart, order), [batch, *sizes, outputs])
    ends = zip(attrs.padding[:rank], attrs.padding[rank:], attrs.output_padding, strict=True)
    crops = [width for before, after, extra in ends for width in (-before, extra - after)]
    return call("nn.pad", whole, [0, 0, *crops, 0, 0]) if any(crops) else whole

"""A transposed convolution as a plain one, which multiplies no inserted zeros.

Each pixel of the image adds a patch, as large as the kernel, to the result. So a 1 x 1 convolution
gives all patches, as extra channels, and a second kernel adds up those that overlap (col2im).

If the stride divides the kernel, the convolution can do the adding too. Outputs whose indices are
equal modulo the stride form a phase, and use the same taps, so each phase is a plain convolution.
The phases become the extra channels, and are patches as large as the stride, which do not overlap.
"""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...ir import te
from ...ir.arith import simplify_index
from ...ir.dtype import DataType
from ...ir.operators.nn.common import Window
from ...ir.operators.shapes import accumulation_dtype, cast_to, stage
from ...ir.tir import PrimExpr, op
from ...ir.tir.intrinsics import all_of, if_then_else, select
from .peephole import Peephole, constant_of

__all__ = ["by_patches", "patches_of"]


def patches_of(taps: Sequence[int], strides: Sequence[int]) -> tuple[list[int], list[int]]:
    """Give the sides of a patch, and the taps of the plain convolution that computes it."""
    # Zeros for the taps that a phase lacks could turn an infinity into a NaN in other outputs.
    has_phases = not any(n % stride for n, stride in zip(taps, strides, strict=True))
    patch = list(strides if has_phases else taps)
    return patch, [n // side for n, side in zip(taps, patch, strict=True)]


def by_patches(emitter: Peephole, call: Any, image: Any, weights: NDArray[Any], layout: str) -> Any:
    """Emit a call with one group and no dilation, for weights as (inputs, outputs, taps...).

    The image and the result have the `layout`, with their channels first or last.
    """
    (inputs, outputs, *taps), attrs, dtype = weights.shape, call.attrs, call.struct_info.dtype
    rank, strides = len(taps), list(map(int, attrs.strides))
    patch, steps = patches_of(taps, strides)
    has_phases = patch == strides
    # The axes become (inputs, outputs, step, place in the patch, step, place...).
    apart = weights.reshape(inputs, outputs, *np.transpose([steps, patch]).ravel())
    step_axes, patch_axes = range(2, apart.ndim, 2), range(3, apart.ndim, 2)
    kernel = np.flip(apart, tuple(step_axes)).transpose(*patch_axes, 1, *step_axes, 0)
    kernel, is_last = kernel.reshape(-1, *steps, inputs), layout.endswith("C")
    crops = list(map(int, attrs.padding))
    for axis, extra in enumerate(attrs.output_padding):
        crops[rank + axis] -= int(extra)
    # Patches that would be cropped whole are left out, as far as that only takes less padding.
    padding = [n - 1 for n in steps] * 2
    for side, stride in enumerate(strides * 2):
        whole = min(max(crops[side] // stride, 0), padding[side])
        padding[side], crops[side] = padding[side] - whole, crops[side] - whole * stride
    patches = emitter.call(
        f"nn.conv{rank}d",
        image,
        constant_of(kernel if is_last else np.moveaxis(kernel, -1, 1)),
        padding=padding,
        data_layout=layout,
        kernel_layout=f"O{layout[1:-1]}I" if is_last else f"OI{layout[2:]}",
        out_dtype=dtype if has_phases else accumulation_dtype(dtype),
    )
    if has_phases and set(strides) == {1} and not any(crops):
        return patches
    windows = list(map(Window, patch, strides, [1] * rank, crops[:rank], crops[rank:]))
    add = partial(
        _overlap_add if is_last else _interleaved, windows=windows, channels=outputs, dtype=dtype
    )
    return emitter.builder_.emit_te(add, patches, primfunc_name_hint="overlap_add")


def _overlap_add(
    patches: te.Tensor, windows: Sequence[Window], channels: int, dtype: DataType
) -> te.Tensor:
    """Sum, for each output, the patches that cover it. The windows' padding is cropped."""
    batch, *counts, _ = patches.shape
    backs = [te.reduce_axis((0, -(-each.taps // each.stride)), "back") for each in windows]

    def element(image: PrimExpr, *at: PrimExpr) -> Any:
        inside, places, tap = _covering(at, [each.var for each in backs], counts, windows)
        term = if_then_else(all_of(*inside), patches(image, *places, tap * channels + at[-1]), 0)
        return te.total(term, backs)

    return cast_to(
        stage([batch, *_sizes(counts, windows), channels], element, "overlap_add"), dtype
    )


def _interleaved(
    patches: te.Tensor, windows: Sequence[Window], channels: int, dtype: DataType
) -> te.Tensor:
    """Do as `_overlap_add` does, for channels that come first.

    The phases along a row are loaded apart and chosen among, as an index by phase would gather.
    """
    (batch, _, *counts), last = patches.shape, windows[-1]

    def term(image: PrimExpr, channel: PrimExpr, at: Sequence[PrimExpr], backs: Any) -> PrimExpr:
        inside, places, tap = _covering(at[:-1], backs, counts, windows)
        shifted, first = at[-1] + last.before, backs[-1] * last.stride
        places.append(place := shifted // last.stride - backs[-1])
        zero = value = op.cast(0, patches.dtype)
        for phase in range(min(last.stride, last.taps - first)):
            pixel = patches(image, (tap * last.taps + first + phase) * channels + channel, *places)
            is_every = phase == 0 and last.taps - first >= last.stride
            value = (
                pixel if is_every else select(op.equal(shifted % last.stride, phase), pixel, value)
            )
        return if_then_else(all_of(*inside, place >= 0, place < counts[-1]), value, zero)

    def element(image: PrimExpr, channel: PrimExpr, *at: PrimExpr) -> PrimExpr:
        backs = product(*(range(-(-each.taps // each.stride)) for each in windows))
        return reduce(op.add, (term(image, channel, at, each) for each in backs))

    return cast_to(
        stage([batch, channels, *_sizes(counts, windows)], element, "overlap_add"), dtype
    )


def _sizes(counts: Sequence[PrimExpr], windows: Sequence[Window]) -> list[PrimExpr]:
    return [
        simplify_index((count - 1) * each.stride + each.taps - each.before - each.after)
        for count, each in zip(counts, windows, strict=True)
    ]


def _covering(
    at: Sequence[PrimExpr],
    backs: Sequence[Any],
    counts: Sequence[PrimExpr],
    windows: Sequence[Window],
) -> tuple[list[PrimExpr], list[PrimExpr], PrimExpr]:
    """Give whether the patch so many steps back covers an output, its place, and the tap in it."""
    inside, places, tap = [], [], op.cast(0, "int64")
    for index, back, count, window in zip(at, backs, counts, windows, strict=False):
        shifted = index + window.before
        places.append(place := shifted // window.stride - back)
        within = shifted % window.stride + back * window.stride
        inside += [place >= 0, place < count, within < window.taps]
        tap = tap * window.taps + within
    return inside, places, tap

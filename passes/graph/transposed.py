"""A transposed convolution as a plain one, which multiplies no inserted zeros.

Each pixel of the image adds a patch, as large as the kernel, to the result. So a 1 x 1 convolution
gives all patches, as extra channels, and a second kernel adds up those that overlap (col2im).

If the stride divides the kernel, the convolution can do the adding too. Outputs whose indices are
equal modulo the stride form a phase, and use the same taps, so each phase is a plain convolution.
The phases become the extra channels, and are patches as large as the stride, which do not overlap.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...ir import te
from ...ir.arith import simplify_index
from ...ir.dtype import DataType
from ...ir.operators.nn.common import Window
from ...ir.operators.shapes import accumulation_dtype, cast_to, stage
from ...ir.tir import PrimExpr, op
from ...ir.tir.intrinsics import all_of, if_then_else
from .peephole import Peephole, constant_of

__all__ = ["by_patches"]


def by_patches(emitter: Peephole, call: Any, image: Any, weights: NDArray[Any], layout: str) -> Any:
    """Emit a call with one group and no dilation, for weights as (inputs, outputs, taps...).

    The image has its channels last, as has the result.
    """
    (inputs, outputs, *taps), attrs, dtype = weights.shape, call.attrs, call.struct_info.dtype
    rank, strides = len(taps), list(map(int, attrs.strides))
    # Zeros for the taps that a phase lacks could turn an infinity into a NaN in other outputs.
    has_phases = not any(n % stride for n, stride in zip(taps, strides, strict=True))
    patch = strides if has_phases else taps
    steps = [n // side for n, side in zip(taps, patch, strict=True)]
    # The axes become (inputs, outputs, step, place in the patch, step, place...).
    apart = weights.reshape(inputs, outputs, *np.transpose([steps, patch]).ravel())
    step_axes, patch_axes = range(2, apart.ndim, 2), range(3, apart.ndim, 2)
    kernel = np.flip(apart, tuple(step_axes)).transpose(*patch_axes, 1, *step_axes, 0)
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
        constant_of(kernel.reshape(np.prod(patch) * outputs, *steps, inputs)),
        padding=padding,
        data_layout=layout,
        kernel_layout=f"O{layout[1:-1]}I",
        out_dtype=dtype if has_phases else accumulation_dtype(dtype),
    )
    if has_phases and set(strides) == {1} and not any(crops):
        return patches
    windows = list(map(Window, patch, strides, [1] * rank, crops[:rank], crops[rank:]))
    add = partial(_overlap_add, windows=windows, channels=outputs, dtype=dtype)
    return emitter.builder_.emit_te(add, patches, primfunc_name_hint="overlap_add")


def _overlap_add(
    patches: te.Tensor, windows: Sequence[Window], channels: int, dtype: DataType
) -> te.Tensor:
    """Sum, for each output, the patches that cover it. The windows' padding is cropped."""
    batch, *counts, _ = patches.shape
    sizes = [
        simplify_index((count - 1) * each.stride + each.taps - each.before - each.after)
        for count, each in zip(counts, windows, strict=True)
    ]
    backs = [te.reduce_axis((0, -(-each.taps // each.stride)), "back") for each in windows]

    def element(image: PrimExpr, *at: PrimExpr) -> Any:
        inside, places, tap = [], [], op.cast(0, "int64")
        for index, back, count, window in zip(at, backs, counts, windows, strict=False):
            shifted = index + window.before
            places.append(place := shifted // window.stride - back.var)
            within = shifted % window.stride + back.var * window.stride
            inside += [place >= 0, place < count, within < window.taps]
            tap = tap * window.taps + within
        term = if_then_else(all_of(*inside), patches(image, *places, tap * channels + at[-1]), 0)
        return te.total(term, backs)

    return cast_to(stage([batch, *sizes, channels], element, "overlap_add"), dtype)

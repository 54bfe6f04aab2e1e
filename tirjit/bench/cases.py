"""The one list of benchmark cases."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from . import computations as of
from .computations import Computation

__all__ = ["CASES", "Case"]


@dataclass(frozen=True)
class Case:
    name: str
    computation: Computation
    shapes: tuple[tuple[int, ...], ...]
    dtype: str

    def arguments(self) -> list[Any]:
        random = np.random.default_rng(0)
        return [random.standard_normal(shape).astype(self.dtype) for shape in self.shapes]


def _case(name: str, computation: Computation, *shapes: tuple[int, ...], bits: int = 32) -> Case:
    return Case(f"{name}-f{bits}", computation, shapes, f"float{bits}")


CASES = [
    *(
        _case(f"matmul-{n}", of.MATMUL, (n, n), (n, n), bits=bits)
        for bits in (32, 64)
        for n in (64, 128, 256, 512, 1024, 2048, 4096)
    ),
    _case("matmul-1001x999x517", of.MATMUL, (1001, 517), (517, 999)),
    _case("matmul-nt", of.MATMUL_NT, (512, 768), (1024, 768)),
    _case("matmul-tn", of.MATMUL_TN, (1024, 512), (1024, 768)),
    _case("matmul-skinny", of.MATMUL, (8, 2048), (2048, 2048)),
    _case("matmul-narrow", of.MATMUL, (4096, 512), (512, 10)),
    _case("matmul-batched", of.MATMUL, (32, 128, 64), (32, 64, 128)),
    _case("matmul-batched-tiny", of.MATMUL, (4096, 8, 8), (4096, 8, 8)),
    _case("matrix-vector", of.MATMUL, (2048, 2048), (2048,)),
    _case("linear-gelu", of.LINEAR_GELU, (128, 384), (384, 1536), (1536,)),
    _case("conv-3x3", of.convolution(3), (1, 64, 56, 56), (64, 64, 3, 3)),
    _case("conv-3x3-deep", of.convolution(3), (1, 256, 14, 14), (256, 256, 3, 3)),
    _case("conv-1x1", of.convolution(1), (1, 256, 56, 56), (64, 256, 1, 1)),
    _case("conv-7x7-strided", of.convolution(7, 2), (1, 3, 224, 224), (64, 3, 7, 7)),
    _case("conv-grouped", of.convolution(3, groups=4), (1, 128, 27, 27), (128, 32, 3, 3)),
    _case("conv-depthwise", of.convolution(3, groups=96), (1, 96, 56, 56), (96, 1, 3, 3)),
    _case("conv-nhwc", of.convolution(3, layout="NHWC"), (1, 28, 28, 128), (3, 3, 128, 128)),
    _case("sum-all", of.reduction("sum", 0, 1), (4096, 1024)),
    _case("sum-rows", of.reduction("sum", 1), (2048, 1000)),
    _case("sum-columns", of.reduction("sum", 0), (2047, 999), bits=64),
    _case("max-middle", of.reduction("max", 1), (32, 256, 100)),
    _case("softmax", of.softmax(-1), (1024, 1000)),
    _case("softmax-short", of.softmax(-1), (12, 128, 128)),
    _case("softmax-across", of.softmax(1), (8, 64, 1024), bits=64),
    _case("layer-norm", of.LAYER_NORM, (512, 768), (768,), (768,)),
    _case("attention-128", of.ATTENTION, *[(12, 128, 64)] * 3),
    _case("attention-4096", of.ATTENTION, *[(2, 4096, 64)] * 3),
    _case("add-small", of.ADD, (1000,), (1000,)),
    _case("add", of.ADD, (1000, 1000), (1000, 1000)),
    _case("gelu", of.GELU, (512, 1536)),
    _case("gate", of.SIGMOID_GATE, (200_001,), (200_001,), bits=64),
    _case("blur", of.BLUR, (1080, 1920)),
    _case("max-pool", of.MAX_POOL, (1, 64, 112, 112)),
    _case("transpose", of.transpose(1, 0), (1024, 1024)),
    _case("transpose-odd", of.transpose(1, 0), (999, 1001), bits=64),
    _case("transpose-nhwc", of.transpose(0, 2, 3, 1), (4, 64, 56, 56)),
]

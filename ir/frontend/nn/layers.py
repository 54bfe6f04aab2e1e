"""The common layers. Their parameters have PyTorch's names and shapes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from ...error import InvalidValueError
from . import op
from .module import Module
from .tensor import Parameter, Tensor

__all__ = [
    "GELU",
    "Conv1D",
    "Conv2D",
    "Conv3D",
    "ConvTranspose1D",
    "Embedding",
    "GroupNorm",
    "Identity",
    "LayerNorm",
    "Linear",
    "RMSNorm",
    "ReLU",
    "SiLU",
]


class Identity(Module):
    def forward(self, x: Tensor) -> Any:
        return x


class ReLU(Module):
    def forward(self, x: Tensor) -> Any:
        return op.relu(x)


class SiLU(Module):
    def forward(self, x: Tensor) -> Any:
        return op.silu(x)


class GELU(Module):
    def forward(self, x: Tensor) -> Any:
        return op.gelu(x)


class Linear(Module):
    """`x @ weight.T + bias`. The bias has the dtype of the result."""

    def __init__(
        self,
        in_features: Any,
        out_features: Any,
        bias: bool = True,
        dtype: str | None = None,
        out_dtype: str | None = None,
    ) -> None:
        self.in_features, self.out_features, self.out_dtype = in_features, out_features, out_dtype
        self.weight = Parameter((out_features, in_features), dtype)
        self.bias = Parameter((out_features,), out_dtype or dtype) if bias else None

    def forward(self, x: Tensor) -> Any:
        product = partial(op.matmul, x, op.permute_dims(self.weight), out_dtype=self.out_dtype)
        return op.with_bias(product, self.bias)

    def to(self, dtype: str | None = None) -> None:
        self.weight.to(dtype)
        if self.bias is not None:
            self.bias.to(self.out_dtype or dtype)


def _per_group(channels: int, groups: int) -> int:
    if groups < 1 or channels % groups:
        raise InvalidValueError(f"{channels} channels do not make {groups} equal groups")
    return channels // groups


class _Convolution(Module):
    rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: str | None = None,
        data_layout: str | None = None,
    ) -> None:
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.dilation, self.groups = dilation, groups
        self.data_layout = data_layout or "NC" + "DHW"[-self.rank :]
        window = kernel_size if isinstance(kernel_size, Sequence) else [kernel_size] * self.rank
        self.weight = Parameter((out_channels, _per_group(in_channels, groups), *window), dtype)
        self.bias = Parameter((out_channels,), dtype) if bias else None

    def forward(self, x: Tensor) -> Any:
        convolve = (op.conv1d, op.conv2d, op.conv3d)[self.rank - 1]
        window = self.stride, self.padding, self.dilation, self.groups, self.data_layout
        return convolve(x, self.weight, self.bias, *window)


class Conv1D(_Convolution):
    rank = 1


class Conv2D(_Convolution):
    rank = 2


class Conv3D(_Convolution):
    rank = 3


class ConvTranspose1D(Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: Any = 0,
        output_padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.output_padding, self.dilation, self.groups = output_padding, dilation, groups
        self.weight = Parameter((in_channels, _per_group(out_channels, groups), kernel_size), dtype)
        self.bias = Parameter((out_channels,), dtype) if bias else None

    def forward(self, x: Tensor) -> Any:
        window = self.stride, self.padding, self.output_padding, self.dilation, self.groups
        return op.conv1d_transpose(x, self.weight, self.bias, *window)


class Embedding(Module):
    """Looks up a row of `dim` numbers for each index below `num`."""

    def __init__(self, num: Any, dim: Any, dtype: str | None = None) -> None:
        self.num, self.dim = num, dim
        self.weight = Parameter((num, dim), dtype)

    def forward(self, x: Tensor) -> Any:
        return op.take(self.weight, x, axis=0)


class LayerNorm(Module):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.normalized_shape, self.eps = normalized_shape, eps
        shape = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        self.weight = Parameter(shape, dtype) if elementwise_affine else None
        self.bias = Parameter(shape, dtype) if elementwise_affine else None

    def forward(self, x: Tensor) -> Any:
        return op.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    def __init__(
        self,
        hidden_size: int,
        axes: int | Sequence[int],
        epsilon: float = 1e-5,
        bias: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.axes, self.epsilon = axes, epsilon
        self.weight = Parameter((hidden_size,), dtype)
        self.bias = Parameter((hidden_size,), dtype) if bias else None

    def forward(self, x: Tensor) -> Any:
        def normal(out_dtype: Any = None) -> Any:
            operands = (each.astype(out_dtype) if out_dtype else each for each in (x, self.weight))
            return op.rms_norm(*operands, self.axes, self.epsilon)

        return op.with_bias(normal, self.bias)


class GroupNorm(Module):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.weight = Parameter((num_channels,), dtype) if affine else None
        self.bias = Parameter((num_channels,), dtype) if affine else None

    def forward(self, x: Tensor, channel_axis: int = 1, axes: Sequence[int] | None = None) -> Any:
        affine = self.weight, self.bias
        return op.group_norm(x, self.num_groups, *affine, self.eps, channel_axis, axes)

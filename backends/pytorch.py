"""What DLPack does not tell of a PyTorch tensor: lazy values, its storage, and autograd."""

import sys
from typing import Any

from ..ir.error import InvalidValueError

__all__ = ["is_lazy", "is_tensor", "note_write", "plain"]


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_lazy(tensor: Any) -> bool:
    """Tell whether a tensor's memory does not hold its values, as after `z.conj().imag`."""
    return bool(tensor.is_neg() or tensor._is_zerotensor())


def plain(tensor: Any) -> Any:
    """Give a tensor that PyTorch will export, and whose memory holds the values of this one."""
    if is_lazy(tensor):
        return tensor.detach().clone()
    if tensor.layout is sys.modules["torch"].strided and tensor.numel():
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        last = tensor.storage_offset() + sum((extent - 1) * stride for extent, stride in steps)
        if last * tensor.itemsize >= tensor.untyped_storage().nbytes():
            raise BufferError("its storage has been freed or shrunk")
    return tensor.detach() if tensor.requires_grad else tensor


def note_write(tensor: Any, subject: str) -> None:
    """Refuse a write that would be lost or would falsify a gradient, or else tell autograd."""
    torch = sys.modules["torch"]
    if is_lazy(tensor):
        raise InvalidValueError(
            f"{subject} is an output, but is a lazy tensor, whose memory does not hold its values\n"
            "Pass its `clone()`."
        )
    if tensor.grad_fn is not None and torch.is_grad_enabled():
        raise InvalidValueError(
            f"{subject} is an output, but autograd follows it and cannot follow a kernel\n"
            "Pass its `detach()`, or call under `torch.no_grad()`."
        )
    # A backward pass that saved the old values now raises, as after PyTorch's own in-place writes.
    torch.autograd.graph.increment_version(tensor)

"""What differs between CUDA, the CPU and other devices, such as Apple's MPS."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """`tensor.to(device, dtype)`, without waiting for the device where that is safe.

    Only an upload to CUDA is safe. MPS may read the source after it has been freed, and the CPU
    may read a download before it has arrived.
    """
    return tensor.to(device, dtype, non_blocking=tensor.is_cpu and device.type == "cuda")


def widest_float(device: torch.device) -> torch.dtype:
    """float64 where every device of the kind has it. MPS does not."""
    return torch.float64 if device.type in ("cpu", "cuda") else torch.float32


def for_norm_or_pool(images: Tensor) -> Tensor:
    """On MPS, the backward passes of BatchNorm and pooling fail on channels-last input."""
    return images if images.is_cpu or images.is_cuda else images.contiguous()


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    try:
        return torch.autocast(device.type, enabled=False)
    except RuntimeError:  # This torch has no autocast for the device, so nothing is cast.
        return nullcontext()

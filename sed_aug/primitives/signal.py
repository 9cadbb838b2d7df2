"""Bringing the signal into the form that the primitives compute on in torch, and back."""

import torch
from torch import Tensor

from sed_aug.batch import Batch
from sed_aug.primitives.geometry import Placement
from sed_aug.torch_compat import to_device


def read_signal(batch: Batch) -> Tensor:
    """Return the signal as (B, C, F, T), in at least float32, with zeros as padding."""
    return fill_padding(batch, read_with_padding(batch), 0.0)


def read_with_padding(batch: Batch) -> Tensor:
    """Like `read_signal`, but the padding may hold anything."""
    return widen_float(batch.signal).reshape(batch.clips, -1, batch.bands, batch.frames)


def write_signal(batch: Batch, placement: Placement, values: Tensor) -> Tensor:
    """Return `values` at the valid frames of the active clips, and the old signal elsewhere."""
    old = batch.signal
    new = narrow_float(values.reshape(old.shape), old.dtype)
    return torch.where(along_time(placement.changed_mask(), old), new, old)


def select_levels(batch: Batch, signal: Tensor) -> Tensor:
    """Return the channels of a signal from `read_signal` that are levels."""
    if batch.features is None or batch.level_channels is None:
        return signal
    return torch.stack([signal[:, channel] for channel in batch.level_channels], 1)


def mark_levels(batch: Batch) -> Tensor | None:
    """Return a mask (C, 1, 1) of the channels that are levels, or None if all of them are."""
    if batch.features is None or batch.level_channels is None:
        return None
    marks = [channel in batch.level_channels for channel in range(batch.channels)]
    return to_device(torch.tensor(marks, device="cpu"), batch.signal.device)[:, None, None]


def fill_padding(batch: Batch, stream: Tensor, value: Tensor | float) -> Tensor:
    """Return `stream` (B, ..., T) with `value` in place of its padding, which may hold anything."""
    if batch.lengths is None:
        return stream
    return torch.where(along_time(batch.valid_mask(stream.shape[-1]), stream), stream, value)


def clear_padding(batch: Batch, stream: Tensor) -> Tensor:
    """Set the padding to 0, and keep the dtype, also of integer and bool labels."""
    return fill_padding(batch, stream, stream.new_zeros(()))


def widen_float(values: Tensor) -> Tensor:
    """Convert to float32, unless the values are in float64."""
    return values.to(widen_dtype(values.dtype))


def widen_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def narrow_float(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert to `dtype`. Finite values stay finite in float16."""
    if values.dtype == dtype:
        return values
    if dtype == torch.float16:
        largest = torch.finfo(dtype).max
        values = torch.where(values.isinf(), values, values.clamp(-largest, largest))
    return values.to(dtype)


def along_time(mask: Tensor, like: Tensor) -> Tensor:
    """Reshape (B, T) to broadcast against `like` (B, ..., T)."""
    return mask.reshape(len(mask), *(1,) * (like.ndim - 2), -1)


def per_clip(values: Tensor, like: Tensor) -> Tensor:
    """Reshape (B,) to broadcast against `like` (B, ...)."""
    return values.reshape(-1, *(1,) * (like.ndim - 1))


def safe_sqrt(power: Tensor) -> Tensor:
    """Return the square root, with a gradient of 0 instead of infinity at zero."""
    return torch.where(power > 0, torch.where(power > 0, power, 1.0).sqrt(), 0.0)

"""Taking streams into the form that primitives compute on, and back."""

import torch
from torch import Tensor

from sed_aug.batch import Batch


def widened(values: Tensor) -> Tensor:
    """`values` in float32, or in float64 if they are already."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def narrowed(values: Tensor, dtype: torch.dtype) -> Tensor:
    """`values` in `dtype`. Those that are finite stay so in float16."""
    if values.dtype == dtype:
        return values
    if dtype == torch.float16:
        largest = torch.finfo(dtype).max
        values = torch.where(values.isinf(), values, values.clamp(-largest, largest))
    return values.to(dtype)


def along_time(mask: Tensor, like: Tensor) -> Tensor:
    """(B, T) shaped to broadcast against `like` (B, ..., T)."""
    return mask.reshape(len(mask), *(1,) * (like.ndim - 2), -1)


def per_clip(values: Tensor, like: Tensor) -> Tensor:
    """(B,) shaped to broadcast against `like` (B, ...)."""
    return values.reshape(-1, *(1,) * (like.ndim - 1))


def padded_with(batch: Batch, stream: Tensor, value: Tensor | float) -> Tensor:
    """`stream` (B, ..., T) with `value` in place of its padding, which may hold anything."""
    if batch.lengths is None:
        return stream
    return torch.where(along_time(batch.valid_mask(stream.shape[-1]), stream), stream, value)


def active(batch: Batch, labels: Tensor) -> Tensor:
    """(B, K): the classes that have a valid frame above 0 in `labels` (B, K, T)."""
    return padded_with(batch, labels, labels.new_zeros(())).amax(-1) > 0


def root(power: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at zero, where it has no finite one."""
    return torch.where(power > 0, torch.where(power > 0, power, 1.0).sqrt(), 0.0)


def signal_planes(batch: Batch) -> Tensor:
    """The signal as (B, C, F, T), widened, with zeros for padding."""
    planes = widened(batch.signal).reshape(batch.clips, -1, batch.bands, batch.frames)
    return padded_with(batch, planes, 0.0)


def written(batch: Batch, chosen: Tensor, new: Tensor, old: Tensor) -> Tensor:
    """`new` at the valid frames of the chosen clips, and `old` bit for bit everywhere else."""
    new = narrowed(new.reshape(old.shape), old.dtype)
    changed = batch.valid_mask(old.shape[-1]) & chosen[:, None]
    return torch.where(along_time(changed, old), new, old)


def with_signal(batch: Batch, chosen: Tensor, planes: Tensor) -> Batch:
    return batch.updated({batch.signal_name: written(batch, chosen, planes, batch.signal)})

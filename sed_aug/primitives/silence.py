"""The value that masked and uncovered parts of a signal take."""

import math
from typing import Literal

import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.batch import Batch
from sed_aug.primitives.log_silence import may_hold_silence
from sed_aug.primitives.planes import padded_with, per_clip
from sed_aug.scale import Scale

Fill = float | Literal["mean"] | None  # None is silence


def check_fill(fill: Fill) -> Fill:
    if isinstance(fill, str) and fill != "mean":
        raise ValueError(f"fill must be a number, 'mean' or None for silence, got {fill!r}")
    return fill if fill is None or fill == "mean" else arguments.number("fill", fill)


def silence_scale(batch: Batch, fill: Fill) -> Scale | None:
    """The scale that says what silence is, where `fill` leaves that open."""
    if fill is None and batch.features is not None:
        return batch.require_scale("Silence without fill=")
    return None


def fill_values(batch: Batch, planes: Tensor, fill: Fill) -> Tensor:
    """(B, 1, 1, 1) from `planes`, whose padding is zero. No gradient flows through it."""
    planes = planes.detach()
    if fill == "mean":
        count = batch.valid_frames().clamp(min=1) * planes.shape[1] * planes.shape[2]
        mean = planes.sum((1, 2, 3)) / count
        if may_hold_silence(batch, mean):  # then of the finite values, if there are any
            silent = planes.isinf()
            count = count - silent.sum((1, 2, 3))
            mean = torch.where(
                count > 0, planes.masked_fill(silent, 0).sum((1, 2, 3)) / count, mean
            )
        return per_clip(mean, planes)
    scale = silence_scale(batch, fill)
    if scale is not None and scale.is_log:
        slope, _ = scale.affine(planes)
        sign = slope.sign() if isinstance(slope, Tensor) else math.copysign(1, slope)
        lowest = padded_with(batch, planes * sign, math.inf).amin((1, 2, 3), keepdim=True)
        return torch.where(per_clip(batch.valid_frames() > 0, planes), lowest * sign, 0.0)
    return planes.new_full((batch.clips, 1, 1, 1), fill or 0.0)

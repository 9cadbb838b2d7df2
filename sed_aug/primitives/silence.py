"""Silence: the value that masked parts of a signal take, and arithmetic on digital silence.

On a log scale, digital silence is -inf, or +inf if the slope is negative. Such a value has no
energy, and stays infinite until sound is added to it. Nothing here reads from a GPU.
"""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.batch import Batch
from sed_aug.primitives.arrays import Array, library, maximum
from sed_aug.primitives.signal import fill_padding, per_clip
from sed_aug.scale import Scale

Fill = float | Literal["mean"] | None  # None stands for silence

_UNKNOWN_SLOPE = 1e-30  # Without a scale, a gain changes nothing, unless it is -inf dB.


def check_fill(fill: Fill) -> Fill:
    """Check an augmentation's `fill` argument, and return it.

    Args:
        fill: A number, "mean" for the mean of each clip, or None for silence.

    Examples:
        >>> from sed_aug.primitives import check_fill
        >>> check_fill(-80)
        -80.0
    """
    if isinstance(fill, str) and fill != "mean":
        raise ValueError(f"fill must be a number, 'mean' or None for silence, got {fill!r}")
    return fill if fill is None or fill == "mean" else arguments.number("fill", fill)


def silence_scale(batch: Batch, fill: Fill) -> Scale | None:
    """Return the scale that defines silence, if `fill` does not give a value."""
    if fill is None and batch.features is not None:
        return batch.require_scale("Silence without fill=")
    return None


def fill_values(batch: Batch, signal: Tensor, fill: Fill, valid: Tensor | None = None) -> Tensor:
    """Return (B, 1, 1, 1) for a signal (B, C, F, T). No gradient flows through it.

    `valid` (B, T) is the batch's `valid_mask`, if the caller has it.
    """
    scale = silence_scale(batch, fill)
    if fill != "mean" and not (scale is not None and scale.is_log):
        return signal.new_full((batch.clips, 1, 1, 1), fill or 0.0)
    signal, valid = signal.detach(), batch.valid_mask() if valid is None else valid
    if scale is None:
        return per_clip(_mean_of_finite(batch, signal, valid), signal)
    slope, _ = scale.affine(signal)
    if isinstance(slope, Tensor) or slope < 0:
        sign = slope.sign() if isinstance(slope, Tensor) else -1
        return _find_lowest(signal * sign, valid) * sign
    return _find_lowest(signal, valid)


def _find_lowest(signal: Tensor, valid: Tensor) -> Tensor:
    """Return 0 for an empty clip. Reducing the bands first leaves only a small tensor to mask."""
    lowest = signal.amin((1, 2)).where(valid, math.inf).amin(1)
    return per_clip(lowest.nan_to_num(math.nan, posinf=0, neginf=-math.inf), signal)


def _mean_of_finite(batch: Batch, signal: Tensor, valid: Tensor) -> Tensor:
    """Return (B,). It is infinite only for a clip that has no finite value."""

    def total(values: Tensor) -> Tensor:
        return values.sum((1, 2)).where(valid, 0).sum(1)

    count = valid.sum(1).clamp(min=1) * (signal.shape[1] * signal.shape[2])
    mean = total(signal) / count
    if not may_hold_silence(batch, mean):
        return mean
    silent = signal.isinf()
    count = count - total(silent)
    return torch.where(count > 0, total(signal.masked_fill(silent, 0)) / count, mean)


def may_be_log(batch: Batch) -> bool:
    """Return whether the signal is features on a log scale, or on an unknown scale."""
    return batch.features is not None and (batch.scale is None or Scale.of(batch.scale).is_log)


def may_hold_silence(batch: Batch, values: Tensor) -> bool:
    """Return False if it is cheap to know that `values` hold no digital silence."""
    if not may_be_log(batch):
        return False
    return not (values.is_cpu and type(values) is Tensor and values.detach().sum().isfinite())


def scale_slopes(batch: Batch, like: Tensor) -> Tensor | float:
    """Return how much one decibel changes log features: a number, or (B, 1, ...)."""
    return _UNKNOWN_SLOPE if batch.scale is None else Scale.of(batch.scale).affine(like)[0]


def tabulate_blend(weights: Array) -> Array:
    """Return (3, ...): the weights, and the decibels that they leave of the two sides' energies."""
    both, functions = [weights, 1 - weights], library(weights)
    with np.errstate(divide="ignore"):
        return functions.stack([weights, *(10 * functions.log10(maximum(w, 0)) for w in both)])


def blend_with_silence(
    own: Tensor,
    other: Tensor,
    table: Tensor,
    own_slope: Tensor | float,
    other_slope: Tensor | float,
) -> Tensor:
    """Blend linearly. Where one side is silent, scale the other side's energy by its weight.

    A plain blend would be -inf there, and erase a sound that is still in the labels. `table` comes
    from `tabulate_blend`.
    """
    weights, own_db, other_db = table
    mixed = _add_decibels(own, own_db, own_slope).where(other.isinf(), other.lerp(own, weights))
    return _add_decibels(other, other_db, other_slope).where(own.isinf(), mixed)


def safe_logaddexp(one: Tensor, other: Tensor) -> Tensor:
    """Return `torch.logaddexp`, with a gradient of 0 instead of NaN where both are -inf."""
    if not (one.requires_grad or other.requires_grad):
        return torch.logaddexp(one, other)
    silent = one.isneginf() & other.isneginf()
    return torch.logaddexp(one.masked_fill(silent, 0), other).masked_fill(silent, -math.inf)


def raise_to_quietest(batch: Batch, features: Tensor) -> Tensor:
    """Replace digital silence by each clip's quietest finite value, or by 0 if it has none."""
    sign, silent = features.new_ones(()).copysign(scale_slopes(batch, features)), features.isinf()
    sounding = fill_padding(batch, (features * sign).masked_fill(silent, math.inf), math.inf)
    quietest = sounding.amin(tuple(range(1, features.ndim)), keepdim=True)
    return torch.where(silent, quietest.nan_to_num(posinf=0) * sign, features)


def _add_decibels(values: Tensor, db: Tensor, slope: Tensor | float) -> Tensor:
    if isinstance(slope, Tensor):
        return values + db * slope
    return values.add(db, alpha=slope)

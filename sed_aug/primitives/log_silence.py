"""Arithmetic on log features that hold -inf, the logarithm of digital silence.

Such a value has no energy, and stays -inf until sound is added to it. On a scale with a negative
slope it is +inf. Nothing here reads from a GPU.
"""

import math

import torch
from torch import Tensor

from sed_aug.batch import Batch
from sed_aug.primitives.planes import padded_with
from sed_aug.scale import NEPERS_PER_DB, Scale


def may_be_log(batch: Batch) -> bool:
    """Whether the signal is features on a log scale, or on one that is not known."""
    return batch.features is not None and (batch.scale is None or Scale.of(batch.scale).is_log)


def may_hold_silence(batch: Batch, values: Tensor) -> bool:
    """False only where that is cheap to know, so that the work for silence can be left out."""
    if not may_be_log(batch):
        return False
    return not (values.is_cpu and type(values) is Tensor and values.detach().sum().isfinite())


def slopes(batch: Batch, like: Tensor) -> Tensor:
    """(B, 1, ...): how much a decibel changes log features, or 0 where there is no scale."""
    slope = 0.0 if batch.scale is None else Scale.of(batch.scale).affine(like)[0]
    return like.new_zeros((len(like),) + (1,) * (like.ndim - 1)) + slope


def attenuation(weights: Tensor, slope: Tensor) -> Tensor:
    """What is added to log features to leave the fraction `weights` of their energy."""
    silence = torch.where(slope < 0, math.inf, -math.inf)
    return torch.where(weights > 0, weights.log() * (slope / NEPERS_PER_DB), silence)


def mixed_with_silence(
    own: Tensor, other: Tensor, weights: Tensor, own_slope: Tensor, other_slope: Tensor
) -> Tensor:
    """A linear blend, but where one side is silent the other keeps its weight's part of its energy.

    The blend itself would be -inf there, and erase a sound that the labels still hold.
    """
    mixed = torch.where(
        other.isinf(), own + attenuation(weights, own_slope), other.lerp(own, weights)
    )
    return torch.where(own.isinf(), other + attenuation(1 - weights, other_slope), mixed)


def log_of_sum(one: Tensor, other: Tensor) -> Tensor:
    """`torch.logaddexp`, with a gradient of 0 in place of NaN where both are -inf."""
    if not (one.requires_grad or other.requires_grad):
        return torch.logaddexp(one, other)
    silent = one.isneginf() & other.isneginf()
    return torch.logaddexp(one.masked_fill(silent, 0), other).masked_fill(silent, -math.inf)


def raised_to_quietest(batch: Batch, features: Tensor) -> Tensor:
    """`features` with each clip's quietest finite value in place of silence, or 0 without one."""
    sign, silent = slopes(batch, features).sign(), features.isinf()
    sounding = padded_with(batch, (features * sign).masked_fill(silent, math.inf), math.inf)
    quietest = sounding.amin(tuple(range(1, features.ndim)), keepdim=True)
    return torch.where(silent, quietest.nan_to_num(posinf=0) * sign, features)

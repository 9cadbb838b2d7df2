"""Affine changes of each band, which leave every label as it is."""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sed_aug.batch import Batch
from sed_aug.primitives.base import Primitive, check_partners
from sed_aug.primitives.log_silence import may_hold_silence
from sed_aug.primitives.planes import padded_with, per_clip, signal_planes, with_signal
from sed_aug.scale import Scale

SILENT_CLIP_LEVEL = 1e-10  # what a clip of zeros counts as, to give it decibels


@dataclass(frozen=True, eq=False)
class BandGain(Primitive):
    """Makes each band louder by `db` (B, F) true decibels, or `as_amplitudes` on any scale."""

    db: Tensor
    as_amplitudes: bool = False

    def scale(self, batch: Batch) -> Scale:
        return Scale.of("amplitude") if self.as_amplitudes else batch.require_decibels("A gain")

    def check(self, batch: Batch) -> None:
        self.scale(batch)
        if self.db.ndim != 2 or len(self.db) != batch.clips:
            raise ValueError(f"db must be ({batch.clips}, bands), got {tuple(self.db.shape)}")
        drawn, bands = self.db.shape[1], batch.bands
        if drawn != bands:
            raise ValueError(f"params were drawn for {drawn} bands, but features has {bands}")

    def run(self, batch: Batch) -> Batch:
        planes = signal_planes(batch)
        db = self.db.to(planes.dtype)[:, None, :, None]
        return with_signal(batch, self.chosen, self.scale(batch).gain(planes, db))


@dataclass(frozen=True, eq=False)
class BandRestyle(Primitive):
    """Blends each band's mean and deviation over time with those of `partners` (B,).

    A clip's own statistics count `weights` (B,), its partner's the rest. On a log scale, -inf
    counts in no statistic and stays, and a band whose partner holds nothing else keeps its own.
    """

    partners: Tensor
    weights: Tensor
    eps: float

    def check(self, batch: Batch) -> None:
        check_partners(self.partners)
        batch.require_scale("MixStyle")

    def run(self, batch: Batch) -> Batch:
        scale = batch.require_scale("MixStyle")
        planes = signal_planes(batch)
        if scale.is_linear:
            # Zeros have no decibels: they count as the clip's quietest sound, and stay zeros.
            heard = planes > 0
            lowest = torch.where(heard, planes.detach(), math.inf).amin((1, 2, 3), keepdim=True)
            db = scale.to_db(
                torch.where(heard, planes, lowest.nan_to_num(posinf=SILENT_CLIP_LEVEL))
            )
            planes = torch.where(heard, scale.from_db(self._restyled(batch, db)), 0.0)
        else:
            planes = self._restyled(batch, planes)
            planes = planes if scale.is_log else planes.clamp(min=0)
        chosen = self.chosen & (batch.valid_frames()[self.partners] > 0)
        return with_signal(batch, chosen, planes)

    def _restyled(self, batch: Batch, planes: Tensor) -> Tensor:
        count = per_clip(batch.valid_frames(), planes)
        counted = functools.partial(padded_with, batch, value=0.0)
        if may_hold_silence(batch, planes):
            heard = padded_with(batch, ~planes.isinf(), False)
            count = heard.sum(-1, keepdim=True)
            counted = functools.partial(torch.where, heard, other=0.0)
        mean = counted(planes.detach()).sum(-1, keepdim=True) / count.clamp(min=1)
        centred = planes - mean
        squares = counted(centred.detach()).square().sum(-1, keepdim=True)
        deviation = (squares / (count - 1).clamp(min=1) + self.eps).sqrt()
        weights = per_clip(self.weights.to(planes.dtype), planes).where(count[self.partners] > 0, 1)
        new_mean = mean[self.partners].lerp(mean, weights)
        new_deviation = deviation[self.partners].lerp(deviation, weights)
        return torch.addcmul(new_mean, centred, new_deviation / deviation)

"""Adding noise to features."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sed_aug.batch import Batch
from sed_aug.primitives.base import Primitive
from sed_aug.primitives.log_silence import log_of_sum
from sed_aug.primitives.planes import padded_with, per_clip, root, signal_planes, with_signal
from sed_aug.scale import NEPERS_PER_DB


@dataclass(frozen=True, eq=False)
class NoiseFloor(Primitive):
    """Adds `powers`, whose mean is 1, at `snr_db` (B,) below each clip's mean power.

    Each band reads them as a loop from its own place in `starts` (B, ..., F), so that a draw is
    small, and the same on every device.
    """

    snr_db: Tensor
    powers: Tensor
    starts: Tensor

    def check(self, batch: Batch) -> None:
        batch.require_decibels("Noise at an SNR")
        drawn, shape = tuple(self.starts.shape), tuple(batch.signal.shape[:-1])
        if drawn != shape:
            raise ValueError(f"params were drawn for {drawn} bands, but features has {shape}")

    def run(self, batch: Batch) -> Batch:
        scale, planes = batch.require_decibels("Noise at an SNR"), signal_planes(batch)
        values = per_clip(batch.valid_frames().clamp(min=1), planes) * math.prod(planes.shape[1:3])
        share = per_clip((self.snr_db.to(planes.dtype) * -NEPERS_PER_DB).exp(), planes) / values
        loop = self.powers.to(planes.dtype).repeat(batch.frames // len(self.powers) + 2)
        noise = loop.unfold(0, batch.frames, 1)[self.starts].reshape(planes.shape) * share
        if scale.is_linear:
            power = planes.square() if scale == "amplitude" else planes
            power = torch.addcmul(power, noise, power.detach().sum((1, 2, 3), keepdim=True))
            return with_signal(batch, self.chosen, root(power) if scale == "amplitude" else power)
        log_power = scale.to_db(planes) * NEPERS_PER_DB
        total = padded_with(batch, log_power.detach(), -math.inf).logsumexp((1, 2, 3), keepdim=True)
        noisy = log_of_sum(log_power, noise.log() + total)
        return with_signal(batch, self.chosen, scale.from_db(noisy / NEPERS_PER_DB))

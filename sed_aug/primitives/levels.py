"""Primitives that change the levels of the features, and leave every label as it is."""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sed_aug.batch import Batch
from sed_aug.primitives.arrays import is_known_true
from sed_aug.primitives.base import BuiltInPrimitive, PairedPrimitive
from sed_aug.primitives.geometry import Placement
from sed_aug.primitives.signal import (
    along_time,
    fill_padding,
    per_clip,
    read_signal,
    read_with_padding,
    safe_sqrt,
    write_signal,
)
from sed_aug.primitives.silence import may_hold_silence, safe_logaddexp
from sed_aug.scale import NEPERS_PER_DB, Scale

SILENT_CLIP_LEVEL = 1e-10  # stands in for the zeros of a silent clip, which have no decibels


@dataclass(frozen=True, eq=False)
class BandGain(BuiltInPrimitive):
    """Makes each band louder or quieter, by true decibels on the batch's scale.

    Args:
        chosen: (B,) true for the clips that it applies to.
        db: (B, F) the gain of each band, in decibels.
        as_amplitudes: Multiply the features as if they were amplitudes, whatever their scale.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch
        >>> from sed_aug.primitives import BandGain
        >>> step = BandGain(torch.tensor([True]), db=torch.tensor([[0.0, 10.0]]))
        >>> step.run(Batch(torch.ones(1, 2, 1), "power")).features.flatten().round()
        tensor([ 1., 10.])
    """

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

    def prepare(self, placement: Placement, dtype: str) -> Placement:
        return placement.with_masks() if is_known_true(self.db.isfinite()) else placement

    def transform_signal(self, batch: Batch, placement: Placement) -> Tensor:
        scale, signal = self.scale(batch), read_with_padding(batch)
        db = self.db.to(signal.dtype)[:, None, :, None]
        if scale.is_linear or placement.masks is None:
            return write_signal(batch, placement, scale.gain(signal, db))
        # A finite gain times 0 leaves the other frames as they are, which saves a pass.
        changed = along_time(placement.changed_mask(), signal).to(signal.dtype)
        signal = signal.addcmul(db * scale.affine(signal)[0], changed)
        return signal.reshape(batch.signal.shape)


@dataclass(frozen=True, eq=False)
class GainRamp(BuiltInPrimitive):
    """Goes from the gain `db[:, 0]` to the gain `db[:, 1]`, linearly in decibels.

    The `start` and the `width` (B,) of the transition are fractions of the valid length.
    """

    db: Tensor
    start: Tensor
    width: Tensor

    def check(self, batch: Batch) -> None:
        batch.require_decibels("A gain")

    def transform_signal(self, batch: Batch, placement: Placement) -> Tensor:
        signal, axis = read_signal(batch), placement.before
        times = (axis.positions(axis.size).to(signal.dtype) + 0.5) / axis.valid.clamp(min=1)
        progress = ((times - self.start[:, None]) / self.width[:, None].clamp(min=1e-9)).clamp(0, 1)
        first, last = self.db.to(signal.dtype).split(1, 1)
        db = first.lerp(last, progress)[:, None, None]
        return write_signal(batch, placement, batch.require_decibels("A gain").gain(signal, db))


@dataclass(frozen=True, eq=False)
class BandRestyle(PairedPrimitive):
    """Blends the mean and the standard deviation of each band with those of a partner.

    The statistics are taken over time. Digital silence is left out of them, and stays silent. A
    band keeps its own statistics if its partner holds nothing else.

    Args:
        chosen: (B,) true for the clips that it applies to.
        partners: (B,) the row of each clip's partner.
        weights: (B,) the weight of the clip's own statistics, from 0 to 1.
        eps: A small number that is added to the variance.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch
        >>> from sed_aug.primitives import BandRestyle
        >>> step = BandRestyle(torch.tensor([True, False]), torch.tensor([1, 0]), torch.zeros(2), 0)
        >>> step.run(Batch(torch.tensor([[[0.0, 2]], [[20, 10]]]), "db")).features[0].round()
        tensor([[10., 20.]])
    """

    weights: Tensor
    eps: float

    def check(self, batch: Batch) -> None:
        super().check(batch)
        batch.require_scale("MixStyle")

    def transform_signal(self, batch: Batch, placement: Placement) -> Tensor:
        scale, signal = batch.require_scale("MixStyle"), read_signal(batch)
        if scale.is_linear:
            # Zeros have no decibels. They count as the clip's quietest sound, and stay zeros.
            audible = signal > 0
            lowest = torch.where(audible, signal.detach(), math.inf).amin((1, 2, 3), keepdim=True)
            floor = lowest.nan_to_num(posinf=SILENT_CLIP_LEVEL)
            db = scale.to_db(torch.where(audible, signal, floor))
            signal = torch.where(audible, scale.from_db(self._restyle(batch, db)), 0.0)
        else:
            signal = self._restyle(batch, signal)
            signal = signal if scale.is_log else signal.clamp(min=0)
        return write_signal(batch, placement, signal)

    def _restyle(self, batch: Batch, signal: Tensor) -> Tensor:
        count = per_clip(batch.valid_frames(), signal)
        zero_the_rest = functools.partial(fill_padding, batch, value=0.0)
        if may_hold_silence(batch, signal):
            audible = fill_padding(batch, ~signal.isinf(), False)
            count = audible.sum(-1, keepdim=True)
            zero_the_rest = functools.partial(torch.where, audible, other=0.0)
        mean = zero_the_rest(signal.detach()).sum(-1, keepdim=True) / count.clamp(min=1)
        centred = signal - mean
        squares = zero_the_rest(centred.detach()).square().sum(-1, keepdim=True)
        std = (squares / (count - 1).clamp(min=1) + self.eps).sqrt()
        weights = per_clip(self.weights.to(signal.dtype), signal).where(count[self.partners] > 0, 1)
        new_mean = mean[self.partners].lerp(mean, weights)
        new_std = std[self.partners].lerp(std, weights)
        return torch.addcmul(new_mean, centred, new_std / std)


@dataclass(frozen=True, eq=False)
class NoiseFloor(BuiltInPrimitive):
    """Adds the power of noise to the features.

    All bands read the noise from one loop, so that a draw is small, and equal on every device.

    Args:
        chosen: (B,) true for the clips that it applies to.
        snr_db: (B,) how far the noise lies below the clip's mean power, in decibels.
        powers: (n,) the loop of noise powers. Their mean is 1.
        starts: (B, F) or (B, C, F), the position in the loop at which each band starts.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch
        >>> from sed_aug.primitives import NoiseFloor
        >>> loop, starts = torch.tensor([0.0, 2.0]), torch.tensor([[0]])
        >>> step = NoiseFloor(torch.tensor([True]), torch.tensor([0.0]), loop, starts)
        >>> step.run(Batch(torch.ones(1, 1, 4), "power")).features
        tensor([[[1., 3., 1., 3.]]])
    """

    snr_db: Tensor
    powers: Tensor
    starts: Tensor

    def check(self, batch: Batch) -> None:
        batch.require_decibels("Noise at an SNR")
        drawn, shape = tuple(self.starts.shape), tuple(batch.signal.shape[:-1])
        if drawn != shape:
            raise ValueError(f"params were drawn for {drawn} bands, but features has {shape}")

    def transform_signal(self, batch: Batch, placement: Placement) -> Tensor:
        scale, signal = batch.require_decibels("Noise at an SNR"), read_signal(batch)
        count = per_clip(batch.valid_frames().clamp(min=1), signal) * math.prod(signal.shape[1:3])
        fraction = per_clip((self.snr_db.to(signal.dtype) * -NEPERS_PER_DB).exp(), signal) / count
        loop = self.powers.to(signal.dtype).repeat(batch.frames // len(self.powers) + 2)
        # With `level_channels`, the signal has fewer channels than the draw.
        starts = self.starts.reshape(batch.clips, -1, batch.bands)[:, : signal.shape[1]]
        noise = loop.unfold(0, batch.frames, 1)[starts] * fraction
        if scale.is_linear:
            power = signal.square() if scale == "amplitude" else signal
            power = torch.addcmul(power, noise, power.detach().sum((1, 2, 3), keepdim=True))
            noisy = safe_sqrt(power) if scale == "amplitude" else power
        else:
            log_power = scale.to_nepers(signal)
            valid = fill_padding(batch, log_power.detach(), -math.inf)
            log_noise = noise.log() + valid.logsumexp((1, 2, 3), keepdim=True)
            noisy = scale.from_nepers(safe_logaddexp(log_power, log_noise))
        return write_signal(batch, placement, noisy)

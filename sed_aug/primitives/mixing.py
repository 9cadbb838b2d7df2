"""Primitives that mix each clip, and its labels, with a partner."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from sed_aug.batch import Batch
from sed_aug.primitives.arrays import Array, as_array, is_known_true, maximum, minimum, where
from sed_aug.primitives.axis_maps import Axis, Erase
from sed_aug.primitives.base import BuiltInPrimitive, PairedPrimitive
from sed_aug.primitives.geometry import Insert, Mix, Move, Placement, StreamSizes
from sed_aug.primitives.signal import (
    along_time,
    fill_padding,
    per_clip,
    read_signal,
    read_with_padding,
    safe_sqrt,
    select_levels,
    widen_float,
    write_signal,
)
from sed_aug.primitives.silence import (
    Fill,
    blend_with_silence,
    fill_values,
    may_hold_silence,
    safe_logaddexp,
    scale_slopes,
    silence_scale,
    tabulate_blend,
)
from sed_aug.scale import Scale
from sed_aug.torch_compat import to_device


@dataclass(frozen=True, eq=False)
class Blend(PairedPrimitive):
    """A weighted sum of each clip and its partner. The result is as long as the longer of the two.

    Args:
        chosen: (B,) true for the clips that it applies to.
        partners: (B,) the row of each clip's partner.
        weights: (B,) the weight of the clip itself, from 0 to 1. The partner has the rest.
        union: Labels take the larger of the two values, instead of the weighted sum.
        energy: The energies of the signals are summed, instead of their values.
        fill: What the shorter clip holds after its end: a number, "mean", or None for silence.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch
        >>> from sed_aug.primitives import Blend
        >>> step = Blend(torch.tensor([True, False]), torch.tensor([1, 0]), torch.full((2,), 0.75))
        >>> step.run(Batch(torch.zeros(2, 1, 4), "db", weak=torch.eye(2))).weak
        tensor([[0.7500, 0.2500],
                [0.0000, 1.0000]])
    """

    weights: Tensor
    union: bool = False
    energy: bool = False
    fill: Fill = None

    @property
    def mixes(self) -> bool:
        return True

    def check(self, batch: Batch) -> None:
        super().check(batch)
        if self.energy:
            batch.require_features("Blending energies")
            batch.require_decibels("Blending energies")
        lengths = batch.lengths
        if lengths is not None and not self._has_fill(batch) and (lengths != lengths[0]).any():
            silence_scale(batch, self.fill)

    def lengths_after(self, lengths: Array) -> Array:
        longer = maximum(lengths, lengths[as_array(self.partners, lengths)])
        return where(self.active_clips(lengths), longer, lengths)

    def place(self, axis: Axis, bands: int) -> Placement:
        placement = super().place(axis, bands)
        if _are_known_equal(axis.valid):
            return placement
        after = Axis(axis.size, self.lengths_after(axis.valid[:, 0])[:, None])
        return placement._replace(after=after)

    def stream_moves(self, placement: Placement, sizes: StreamSizes) -> list[Move]:
        return [Mix.of(placement, self.partners, self.weights, self.union, sizes)]

    def without_levels(self) -> BuiltInPrimitive:
        return replace(self, energy=False, fill=0.0)

    def needs_fill(self, batch: Batch, placement: Placement) -> bool:
        if batch.lengths is None or not self._has_fill(batch):  # `check` found equal lengths
            return False
        return not _are_known_equal(placement.before.valid)

    def prepare(self, placement: Placement, dtype: str) -> Placement:
        return placement.with_masks()

    def transform_signal(self, batch: Batch, placement: Placement) -> Tensor:
        signal, valid = read_with_padding(batch), placement.valid_mask()
        if batch.lengths is not None:
            fill = self.fill if self.needs_fill(batch, placement) else 0.0
            signal = signal.where(
                along_time(valid, signal), fill_values(batch, signal, fill, valid)
            )
        if self.energy:
            signal = self._blend_energies(signal, batch.require_decibels("Blending energies"))
        elif may_hold_silence(batch, signal):
            table, slopes = tabulate_blend(self._weights_like(signal)), scale_slopes(batch, signal)
            other_slopes = slopes[self.partners] if isinstance(slopes, Tensor) else slopes
            signal = blend_with_silence(signal, signal[self.partners], table, slopes, other_slopes)
        else:
            signal = self._blend(signal)
        return write_signal(batch, placement, signal)

    def scale_after(self, scale: Scale, placement: Placement) -> Scale:
        """One decibel more in both clips changes the mix by the blend of their slopes."""

        def blend(values: Tensor) -> Tensor:
            values = to_device(values, self.weights.device)
            blended = self._blend(widen_float(values)).to(values.dtype)
            return torch.where(placement.active, blended, values)

        return scale if self.energy else scale.map_tensors(blend)

    def compare_levels(self, batch: Batch, frames: int) -> Tensor:
        """Return (B, 1, 1, frames): where the clip is at least as loud as its partner."""
        signal = select_levels(batch, read_signal(batch).detach())
        scale = Scale.of("amplitude" if batch.features is None else batch.scale or "pcen")
        if scale.is_linear:
            power = signal if scale == "power" else signal.square()
        elif scale.is_log:
            power = scale.to_nepers(signal).exp()
        else:  # Without decibels, the weights decide.
            power = torch.ones_like(signal)
        power = pool_power(fill_padding(batch, power, 0.0), frames)
        weights = per_clip(to_device(self.weights, power.device, power.dtype), power)
        exponent = 2 if scale == "amplitude" and not self.energy else 1
        other = power[to_device(self.partners, power.device)]
        return power * weights**exponent >= other * (1 - weights) ** exponent

    def _has_fill(self, batch: Batch) -> bool:
        return batch.features is None or batch.scale is not None or self.fill is not None

    def _weights_like(self, values: Tensor) -> Tensor:
        return per_clip(self.weights.to(values.dtype), values)

    def _blend(self, values: Tensor) -> Tensor:
        return values[self.partners].lerp(values, self._weights_like(values))

    def _blend_energies(self, signal: Tensor, scale: Scale) -> Tensor:
        if scale == "power":
            return self._blend(signal)
        if scale == "amplitude":
            return safe_sqrt(self._blend(signal.square()))
        weights, log_power = self._weights_like(signal), scale.to_nepers(signal)
        own, other = log_power + weights.log(), log_power[self.partners] + (-weights).log1p()
        return scale.from_nepers(safe_logaddexp(own, other))


@dataclass(frozen=True, eq=False)
class Splice(PairedPrimitive):
    """Replaces one span of each clip by the same span of its partner.

    A clip label follows its frame labels. Clip embeddings are blended by the fraction of the time
    that each clip fills.

    Args:
        chosen: (B,) true for the clips that it applies to.
        partners: (B,) the row of each clip's partner.
        span: The span, in fractions of the shorter of the two clips.
        union: A clip label that has no frame labels counts in full. Otherwise it counts by the
            fraction of its clip that is audible.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch
        >>> from sed_aug.primitives import Erase, Splice
        >>> first_half = Erase(width=torch.full((2,), 0.5), place=torch.zeros(2), grid=4)
        >>> step = Splice(torch.tensor([True, False]), torch.tensor([1, 0]), first_half)
        >>> step.run(Batch(torch.arange(8.0).view(2, 1, 4))).features[0]
        tensor([[4., 5., 2., 3.]])
    """

    span: Erase
    union: bool = False

    @property
    def mixes(self) -> bool:
        return True

    def check(self, batch: Batch) -> None:
        super().check(batch)
        if self.span.width.numel() != batch.clips:
            shape = tuple(self.span.width.shape)
            raise ValueError(f"span must have one width for each clip, got the shape {shape}")

    def place(self, axis: Axis, bands: int) -> Placement:
        active = self.active_clips(axis.valid[:, 0])
        shorter = minimum(axis.valid, axis.valid[as_array(self.partners, active)])
        span = self.span.locate(Axis(axis.size, shorter * active[:, None]), axis.size)
        return Placement(self, active, axis, axis, time=span)

    def stream_moves(self, placement: Placement, sizes: StreamSizes) -> list[Move]:
        assert placement.time is not None
        return [Insert.of(placement.time, placement.before, self.partners, self.union, sizes)]

    def without_levels(self) -> BuiltInPrimitive:
        return self

    def transform_signal(self, batch: Batch, placement: Placement) -> Tensor:
        assert placement.time is not None
        signal = batch.signal
        if isinstance(batch.scale, Scale) and batch.scale.per_clip:
            db = batch.scale.to_db(widen_float(signal))
            inserted = batch.scale.from_db(db[self.partners]).to(signal.dtype)
        else:
            inserted = signal[self.partners]
        return torch.where(along_time(Erase.covers(placement.time), signal), inserted, signal)


def pool_power(power: Tensor, frames: int) -> Tensor:
    """Average (B, C, F, T) over channels and bands, and to (B, 1, 1, frames)."""
    return functional.interpolate(power.mean((1, 2))[:, None], frames, mode="area")[:, None]


def _are_known_equal(lengths: Array) -> bool:
    return is_known_true(lengths == lengths[:1])

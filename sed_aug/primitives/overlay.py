"""Primitives that add other clips, or single events of them, at a chosen level.

Each addition is a layer. A copy of its source clip is moved into place, and the streams of the copy
are then united with the clip's own. Both happen by the ordinary rules in `streams.py`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sed_aug import boxes
from sed_aug.batch import KINDS_WITH_FRAMES, Batch, Kind
from sed_aug.primitives.arrays import as_array
from sed_aug.primitives.axis_maps import Axis, Erase, Roll
from sed_aug.primitives.base import Primitive
from sed_aug.primitives.execute import move_streams
from sed_aug.primitives.geometry import Mix, Move, Placement, StreamSizes
from sed_aug.primitives.mixing import Blend, pool_power
from sed_aug.primitives.remap import Remap
from sed_aug.primitives.signal import (
    along_time,
    clear_padding,
    fill_padding,
    mark_levels,
    narrow_float,
    per_clip,
    read_signal,
    safe_sqrt,
    select_levels,
)
from sed_aug.primitives.silence import fill_values, safe_logaddexp
from sed_aug.scale import NEPERS_PER_DB
from sed_aug.torch_compat import to_device

_MAX_POWER_RATIO = 1e30  # which keeps the gain of an almost silent copy finite
_EMPTY_BANDS = 1e-6  # Bands with less than this fraction of their clip's power count as silent.


class _Layer(NamedTuple):
    column: int
    sources: Tensor  # (B,): a clip that the layer does not change is its own source
    active: Tensor  # (B,)
    roll: Roll


@dataclass(frozen=True, eq=False)
class Overlay(Primitive):
    """Adds up to n other clips to each clip. The result is as long as the longest of them.

    All tensors are (B, n). Where `used` is true, the clip `sources` is rolled by `shifts`, as in a
    `Roll` on `grid`, and is added `snr_db` below the clip's own level. Features add as energies.
    """

    sources: Tensor
    used: Tensor
    shifts: Tensor
    snr_db: Tensor
    grid: int

    predicts_lengths = True

    @property
    def mixes(self) -> bool:
        return True

    def check(self, batch: Batch) -> None:
        batch.require_decibels("Adding sounds at an SNR")

    def lengths_after(self, lengths: Tensor) -> Tensor:
        return lengths.maximum((lengths[self.sources] * self._active(lengths)).amax(1))

    def run(self, batch: Batch) -> Batch:
        total, result = _Sum(batch), batch
        for layer in self._layers(batch):
            copy = self._copy_signal(total, layer)
            own_level, copy_level = self._measure_levels(total, copy, layer)
            snr = 10 ** (self.snr_db[:, layer.column].to(copy.dtype) / 10)
            # A silent clip has no level to go by, but it must still get the sound of its labels.
            unchanged = total.original_ratio(layer.sources)
            ratio = torch.where(own_level > 0, own_level / copy_level / snr, unchanged)
            copy = total.scale_power(copy, ratio.clamp(max=_MAX_POWER_RATIO) * layer.active)
            own_is_louder = None
            if batch.directions is not None:
                own_is_louder = total.is_louder_than(copy, batch.directions.shape[-1])
            result = self._unite_streams(result, batch, layer, own_is_louder)
            others = total.non_levels
            total.add(copy, None if others is None else self._roll(batch, others, layer))
        changed = result.valid_mask() & self._active(batch.valid_frames()).any(1, keepdim=True)
        signal = narrow_float(total.to_signal().reshape(batch.signal.shape), batch.signal.dtype)
        signal = torch.where(along_time(changed, signal), signal, batch.signal)
        return result.updated({batch.signal_name: signal})

    def move_streams(self, batch: Batch) -> Batch:
        result = batch
        for layer in self._layers(batch):
            result = self._unite_streams(result, batch, layer, own_is_louder=None)
        return result

    def _active(self, lengths: Tensor) -> Tensor:
        return self.used & (self.chosen & (lengths > 0))[:, None] & (lengths[self.sources] > 0)

    def _layers(self, batch: Batch) -> list[_Layer]:
        active = self._active(batch.valid_frames())
        rows = torch.arange(batch.clips, device=active.device)[:, None]
        sources = torch.where(active, self.sources, rows)
        return [
            _Layer(at, sources[:, at], active[:, at], Roll(self.shifts[:, at], self.grid))
            for at in range(active.shape[1])
        ]

    def _rolled_lengths(self, batch: Batch, layer: _Layer) -> Tensor:
        """Return (B,): the number of frames after which each copy wraps round."""
        return batch.valid_frames()[layer.sources]

    def _roll(self, batch: Batch, signal: Tensor, layer: _Layer) -> Tensor:
        """Return the rolled copies of the sources in `signal` (B, C, F, T)."""
        axis = Axis(batch.frames, self._rolled_lengths(batch, layer)[:, None])
        frames = layer.roll.locate(axis, axis.size).sources()
        frames = frames.where(axis.valid_mask(axis.size), axis.positions(axis.size))
        return signal[layer.sources].gather(3, frames[:, None, None].expand(signal.shape))

    def _copy_signal(self, total: "_Sum", layer: _Layer) -> Tensor:
        return self._roll(total.batch, total.own, layer)

    def _measure_levels(self, total: "_Sum", copy: Tensor, layer: _Layer) -> tuple[Tensor, Tensor]:
        """Return the mean power (B,) of each clip, and of its copy."""
        lengths = total.batch.valid_frames()
        return total.mean_power(total.own, lengths), total.mean_power(copy, lengths[layer.sources])

    def _copy_streams(self, batch: Batch, layer: _Layer) -> Batch:
        copy = _with_streams(batch, _select_rows(batch, layer.sources))
        copy.lengths = batch.valid_frames()[layer.sources]
        return move_streams(copy, [Remap(layer.active, layer.roll)])

    def _span(self, layer: _Layer) -> Erase | None:
        """Return the part of the padded clip that a layer covers, or None for all of it."""
        return None

    def _unite_streams(
        self, result: Batch, batch: Batch, layer: _Layer, own_is_louder: Tensor | None
    ) -> Batch:
        """Unite `result` with the layer's copies of `batch`, as the two halves of one batch."""
        clips, copy = batch.clips, self._copy_streams(batch, layer)
        own, copied = result.streams(*Kind), copy.streams(*Kind)
        if "events" in own:
            rows = max(each["events"].shape[1] for each in (own, copied))
            own["events"] = boxes.pad_rows(own["events"], rows)
            copied["events"] = boxes.pad_rows(copied["events"], rows)
        streams = {name: torch.cat([stream, copied[name]]) for name, stream in own.items()}
        both = _with_streams(batch, streams, clips=2 * clips)
        both.lengths = torch.cat([result.valid_frames(), copy.valid_frames()])

        span = self._span(layer)
        step = _Unite(
            chosen=functional.pad(layer.active, (0, clips)),
            partners=torch.arange(2 * clips, device=layer.active.device).roll(clips),
            weights=(self.snr_db[:, layer.column] * NEPERS_PER_DB).sigmoid().repeat(2),
            union=True,
            span=span and Erase(span.width.repeat(2), span.place.repeat(2), span.grid),
            own_is_louder=None if own_is_louder is None else own_is_louder.repeat(2, 1, 1, 1),
        )
        both = move_streams(both, [step])
        united = {name: stream[:clips] for name, stream in both.streams(*Kind).items()}
        if result.events is not None and copy.events is not None:  # The rest is padding.
            united["events"] = united["events"][:, : result.events.shape[1] + copy.events.shape[1]]
        if batch.lengths is not None:
            lengths = both.valid_frames()[:clips]
            united["lengths"] = to_device(lengths, batch.lengths.device, batch.lengths.dtype)
        return result.updated(united)


@dataclass(frozen=True, eq=False)
class Paste(Overlay):
    """Adds one box of each source. The clips keep their lengths.

    `spans` (B, n, 2) are the start and the end of each box, in frames of `grid`, and `shifts` are
    fractions of the padded length. `bounds` (B, n, 2) are whole bands, or hertz in a waveform. The
    levels are compared within those bounds. Each fade takes the fraction `fade` of the box.
    """

    spans: Tensor
    bounds: Tensor | None
    fade: float

    def lengths_after(self, lengths: Tensor) -> Tensor:
        return lengths

    def _rolled_lengths(self, batch: Batch, layer: _Layer) -> Tensor:
        return torch.full_like(layer.sources, batch.frames)

    def _span(self, layer: _Layer) -> Erase:
        start, end = self.spans[:, layer.column].unbind(1)
        start, width = start + (layer.roll.shift * self.grid).round(), end - start
        return Erase(width.float() / self.grid, (start + 0.5) / (self.grid - width + 1), self.grid)

    def _signal_span(self, batch: Batch, layer: _Layer) -> tuple[Tensor, Tensor]:
        """Return the start and the end (B, 1) of each pasted box, in frames of the signal."""
        axis = Axis(batch.frames, self._rolled_lengths(batch, layer)[:, None])
        located = self._span(layer).locate(axis, axis.size)
        return located.first, located.second

    def _copy_signal(self, total: "_Sum", layer: _Layer) -> Tensor:
        batch = total.batch
        copy = self._keep_bands(batch, self._roll(batch, total.own, layer), layer)
        start, end = self._signal_span(batch, layer)
        frames = torch.arange(batch.frames, device=copy.device)
        from_edge = (frames - start).minimum(end - 1 - frames).to(copy.dtype) + 0.5
        ramp = (from_edge / ((end - start).to(copy.dtype) * self.fade).clamp(min=0.5)).clamp(0, 1)
        amplitudes = (ramp * (math.pi / 2)).sin().square()
        return copy * along_time(amplitudes if total.is_waveform else amplitudes.square(), copy)

    def _measure_levels(self, total: "_Sum", copy: Tensor, layer: _Layer) -> tuple[Tensor, Tensor]:
        start, end = self._signal_span(total.batch, layer)
        own, lengths = total.own.detach(), total.batch.valid_frames()
        level = total.mean_power(self._keep_bands(total.batch, own, layer), lengths)
        if self.bounds is not None:
            # Empty bands hold only leakage or a floor. An event at that level would not be heard.
            level = level * (level >= _EMPTY_BANDS * total.mean_power(own, lengths))
        return level, total.mean_power(copy, (end - start)[:, 0])

    def _keep_bands(self, batch: Batch, signal: Tensor, layer: _Layer) -> Tensor:
        if self.bounds is None:
            return signal
        low, high = self.bounds[:, layer.column, :, None, None, None].unbind(1)
        if batch.features is not None:
            bands = torch.arange(batch.bands, device=signal.device)[:, None]
            return signal * ((bands >= low) & (bands < high))
        spectrum = torch.fft.rfft(signal)
        hertz = torch.arange(spectrum.shape[-1], device=signal.device).float()
        hertz = hertz * (2 * count_frequencies(batch) / batch.frames)
        return torch.fft.irfft(spectrum * ((hertz >= low) & (hertz <= high)), batch.frames)

    def _copy_streams(self, batch: Batch, layer: _Layer) -> Batch:
        in_time = batch.streams(*KINDS_WITH_FRAMES)
        cleared = {name: clear_padding(batch, stream) for name, stream in in_time.items()}
        streams = _select_rows(batch.updated(cleared), layer.sources)
        cuts, bands = (
            [Remap(layer.active, _erase_outside(self.spans[:, layer.column], self.grid))],
            1,
        )
        if self.bounds is not None:
            bands = count_frequencies(batch)
            other_bands = _erase_outside(self.bounds[:, layer.column], bands)
            cuts.append(Remap(layer.active, frequency=other_bands))
        copy = _with_streams(batch, streams, bands=bands)
        for cut in cuts:
            copy = move_streams(copy, [cut])
            if copy.events is not None:  # A cut splits no box, but a GPU has made room for that.
                copy.events = copy.events[:, : streams["events"].shape[1]]
        copy = move_streams(copy, [Remap(layer.active, layer.roll)])
        return copy.updated(_labels_with_times(copy) | {"lengths": batch.valid_frames()})


def count_frequencies(batch: Batch) -> int:
    """Return the size of the axis on which the bounds of `events` lie."""
    if batch.features is not None:
        return batch.bands
    return batch.require_sample_rate("Pasting boxes") // 2


@dataclass(frozen=True, eq=False)
class _Unite(Blend):
    """A blend of the streams alone. `span` is located on the padded length."""

    span: Erase | None = None
    own_is_louder: Tensor | None = None

    def compare_levels(self, batch: Batch, frames: int) -> Tensor:
        assert self.own_is_louder is not None
        return self.own_is_louder

    def stream_moves(self, placement: Placement, sizes: StreamSizes) -> list[Move]:
        mix = Mix.of(placement, self.partners, self.weights, self.union, sizes)
        if self.span is None:
            return [mix]
        size, valid = placement.before
        span = self.span.locate(Axis(size, valid * 0 + size), size)
        fraction = as_array(self.span.width, valid) * size / valid[:, 0].clip(1)
        return [mix._replace(span=span, span_fraction=fraction.clip(0, 1))]


class _Sum:
    """The signal of a batch, in a form in which sounds add up: samples, or powers.

    Powers on a log scale are relative to each clip's peak, so that they cannot overflow.
    """

    def __init__(self, batch: Batch) -> None:
        self.batch, self.is_waveform = batch, batch.features is None
        self.scale = batch.require_decibels("Adding sounds at an SNR")
        self.signal = levels = read_signal(batch)
        self.is_level = mark_levels(batch)
        self.non_levels = None if self.is_level is None else levels.masked_fill(self.is_level, 0)
        self.log_peaks = levels.new_zeros(batch.clips, 1, 1, 1)

        if self.scale.is_log:
            levels = fill_padding(batch, self.scale.to_nepers(levels), -math.inf)
        if self.is_level is not None:
            levels = levels.where(self.is_level, -math.inf if self.scale.is_log else 0.0)
        if self.scale.is_log:
            self.log_peaks = levels.detach().amax((1, 2, 3), keepdim=True).nan_to_num(0, 0, 0)
            self.log_powers, levels = levels, (levels - self.log_peaks).exp()
        elif self.scale == "amplitude" and not self.is_waveform:
            levels = levels.square()
        self.own = levels
        self.added = self.added_non_levels = torch.zeros_like(levels[:, :1, :1, :1])

    def mean_power(self, values: Tensor, frames: Tensor) -> Tensor:
        return self._power(values).sum((1, 2, 3)) / frames.clamp(min=1)

    def original_ratio(self, sources: Tensor) -> Tensor:
        """Return the ratios of power (B,) at which copies of `sources` keep their own levels."""
        return (self.log_peaks[sources] - self.log_peaks).exp().flatten()

    def scale_power(self, values: Tensor, ratio: Tensor) -> Tensor:
        return values * per_clip(ratio.sqrt() if self.is_waveform else ratio, values)

    def is_louder_than(self, copy: Tensor, frames: int) -> Tensor:
        own, other = (pool_power(self._power(x), frames) for x in (self.own + self.added, copy))
        return own >= other

    def add(self, copy: Tensor, non_levels: Tensor | None) -> None:
        self.added = self.added + copy
        if non_levels is not None:
            weights = copy.detach().sum(1, keepdim=True)
            self.added_non_levels = self.added_non_levels + weights * non_levels

    def to_signal(self) -> Tensor:
        """Return the sum on the batch's scale. Values to which nothing was added are kept."""
        if self.is_waveform:
            return self.own + self.added
        own = self.signal
        if self.scale.is_log:
            added = self.added.where(self.added > 0, 1.0).log() + self.log_peaks
            summed = self.scale.from_nepers(safe_logaddexp(self.log_powers, added))
            if self.batch.lengths is not None:
                quietest = fill_values(self.batch, select_levels(self.batch, own), None)
                own = fill_padding(self.batch, own, quietest)
        else:
            summed = self.own + self.added
            summed = safe_sqrt(summed) if self.scale == "amplitude" else summed
        summed = torch.where(self.added > 0, summed, own)
        if self.is_level is None or self.non_levels is None:
            return summed
        # Intensity vectors and the like are averaged by the energy that each sound has in a bin.
        weights, added = (each.detach().sum(1, keepdim=True) for each in (self.own, self.added))
        mean = (weights * self.non_levels + self.added_non_levels) / (weights + added).where(
            added > 0, 1.0
        )
        return torch.where(self.is_level, summed, torch.where(added > 0, mean, self.non_levels))

    def _power(self, values: Tensor) -> Tensor:
        return values.detach().square() if self.is_waveform else values.detach()


def _select_rows(batch: Batch, rows: Tensor) -> dict[str, Tensor]:
    return {name: stream[rows] for name, stream in batch.streams(*Kind).items()}


def _with_streams(
    batch: Batch, streams: dict[str, Tensor], clips: int = 0, bands: int = 1
) -> Batch:
    """Return a batch of `streams`, whose features only give a shape, and take no memory."""
    features = batch.signal.new_zeros(()).expand(clips or batch.clips, bands, batch.frames)
    return batch.updated(streams | {"features": features, "waveform": None, "lengths": None})


def _labels_with_times(batch: Batch) -> dict[str, Tensor]:
    """Return the clip labels without the classes that no frame label or box places in time."""
    frames = {weak: batch.get(strong) > 0 for weak, strong in batch.label_pairs().items()}
    if batch.strong is None and batch.events is not None and batch.weak is not None:
        frames["weak"] = boxes.mark_frames(batch.events, batch.frames, batch.weak.shape[1], 1)
    return {name: batch.get(name).masked_fill(~each.any(-1), 0) for name, each in frames.items()}


def _erase_outside(ranges: Tensor, size: int) -> Erase:
    """Return the two spans before and after `ranges` (B, 2), on an axis of `size` positions."""
    widths = torch.stack([ranges[:, 0], size - ranges[:, 1]], 1).float() / size
    return Erase(widths, torch.arange(2, device=ranges.device).float().expand_as(widths), size)

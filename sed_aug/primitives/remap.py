"""The primitive that moves the signal along time and frequency."""

import math
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor

from sed_aug.batch import Batch
from sed_aug.primitives.arrays import library, to_dtype, where
from sed_aug.primitives.axis_maps import SILENT, Axis, AxisMap, Erase, LocatedMap, Roll, Tap
from sed_aug.primitives.base import BuiltInPrimitive
from sed_aug.primitives.geometry import BandMap, Move, Placement, Reading, StreamSizes
from sed_aug.primitives.signal import read_with_padding, write_signal
from sed_aug.primitives.silence import (
    Fill,
    blend_with_silence,
    fill_values,
    may_hold_silence,
    scale_slopes,
    silence_scale,
    tabulate_blend,
)
from sed_aug.scale import Scale

_FREQUENCY, _TIME = 2, 3
Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Remap(BuiltInPrimitive):
    """Reads the signal through a map of time, of frequency, or both. Labels follow the time map.

    The two maps are one primitive, so that both fill their gaps with the same silence.

    Args:
        chosen: (B,) true for the clips that it applies to.
        time: Where each frame comes from.
        frequency: Where each band comes from.
        fill: The value where there is no source: a number, "mean", or None for silence.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch
        >>> from sed_aug.primitives import Remap, Roll
        >>> batch = Batch(torch.zeros(1, 1, 8), strong=torch.tensor([[[1, 0, 0, 0]]]))
        >>> step = Remap(torch.tensor([True]), time=Roll(torch.tensor([0.5]), batch.label_frames))
        >>> step.run(batch).strong
        tensor([[[0, 0, 1, 0]]])
    """

    time: AxisMap | None = None
    frequency: AxisMap | None = None
    fill: Fill = None

    @property
    def moves_labels(self) -> bool:
        return self.time is not None

    @property
    def adds_silence(self) -> bool:
        return any(axis_map and axis_map.adds_silence for axis_map in (self.time, self.frequency))

    def check(self, batch: Batch) -> None:
        if self.frequency is not None:
            batch.require_features("A frequency map")
        if self.adds_silence:
            silence_scale(batch, self.fill)

    def place(self, axis: Axis, bands: int) -> Placement:
        time = frequency = None
        if self.time is not None:
            time = self.time.locate(axis, axis.size)
        if self.frequency is not None:
            all_bands = library(axis.valid).full_like(axis.valid, bands)
            frequency = self.frequency.locate(Axis(bands, all_bands), bands)
        return Placement(self, self.active_clips(axis.valid[:, 0]), axis, axis, time, frequency)

    def without_levels(self) -> BuiltInPrimitive:
        return replace(self, fill=0.0)

    def prepare(self, placement: Placement, dtype: str) -> Placement:
        placement, readings = placement.with_masks(), []
        for located in filter(None, (placement.time, placement.frequency)):
            taps, beside_silence = located.map.taps(located), None
            if len(taps) > 1:
                below, above = (tap.weights for tap in _middle_two(taps))
                beside_silence = to_dtype(tabulate_blend(below / (below + above)), dtype)
            taps = [_prepare_tap(tap, located, dtype) for tap in taps]
            if self._only_moves_frames:  # The other frames read themselves, which saves a pass.
                positions = located.axis.positions(located.size)
                taps = [Tap(where(placement.changed_mask(), taps[0].sources, positions))]
            readings.append(Reading(located is placement.frequency, taps, beside_silence))
        return placement._replace(readings=tuple(readings))

    def transform_signal(self, batch: Batch, placement: Placement) -> Tensor:
        signal, fill = read_with_padding(batch), None
        if self.adds_silence:
            fill = fill_values(batch, signal, self.fill, placement.valid_mask())
        for reading in placement.readings:
            signal = _read(batch, signal, reading, fill)
        if self._only_moves_frames:
            return signal.reshape(batch.signal.shape)
        interpolated = any(len(reading.taps) > 1 for reading in placement.readings)
        if interpolated and batch.scale is not None and not Scale.of(batch.scale).is_log:
            signal = signal.clamp(min=0)
        return write_signal(batch, placement, signal)

    @property
    def _only_moves_frames(self) -> bool:
        return self.frequency is None and type(self.time) in (Roll, Erase)


@dataclass(frozen=True, eq=False)
class EraseRectangles(Remap):
    """Silences only where span i of `time` crosses span i of `frequency`. Both hold (B, n)."""

    @property
    def moves_labels(self) -> bool:
        return False

    def stream_moves(self, placement: Placement, sizes: StreamSizes) -> list[Move]:
        if not sizes.has_events:
            return []
        spans = zip(_split_spans(placement.time), _split_spans(placement.frequency), strict=True)
        return [BandMap.of(placement, bands, sizes)._replace(during=time) for time, bands in spans]

    def prepare(self, placement: Placement, dtype: str) -> Placement:
        return placement.with_masks()

    def transform_signal(self, batch: Batch, placement: Placement) -> Tensor:
        signal = read_with_padding(batch)
        frames, bands = (
            Erase.covers_each(spans).to(signal.dtype)
            for spans in filter(None, (placement.time, placement.frequency))
        )
        is_silent = (bands.mT @ frames)[:, None] > 0
        fill = fill_values(batch, signal, self.fill, placement.valid_mask())
        return write_signal(batch, placement, torch.where(is_silent, fill, signal))


def _split_spans(spans: LocatedMap | None) -> list[LocatedMap]:
    assert spans is not None
    columns = (slice(at, at + 1) for at in range(spans.first.shape[1]))
    return [spans._replace(first=spans.first[:, at], second=spans.second[:, at]) for at in columns]


def _prepare_tap(tap: Tap, located: LocatedMap, dtype: str) -> Tap:
    sources = tap.sources.clip(0, located.size - 1)  # In the padding, they can be anything.
    if located.map.adds_silence:
        sources = where(tap.sources == SILENT, located.size, sources)
    return Tap(sources, None if tap.weights is None else to_dtype(tap.weights, dtype))


def _middle_two(taps: list[Item]) -> list[Item]:
    return taps[len(taps) // 2 - 1 :][:2]


def _read(batch: Batch, signal: Tensor, reading: Reading, fill: Tensor | None) -> Tensor:
    dim, values = _FREQUENCY if reading.across_bands else _TIME, signal
    if fill is not None:
        values = torch.cat([signal, fill.expand(signal.narrow(dim, 0, 1).shape)], dim)

    def along(table: Tensor) -> Tensor:
        return table[..., None, :, None] if reading.across_bands else table[..., None, None, :]

    taken = [values.gather(dim, along(tap.sources).expand(signal.shape)) for tap in reading.taps]
    if (first := reading.taps[0].weights) is None:
        return taken[0]
    summed = taken[0] * along(first)
    for each, tap in zip(taken[1:], reading.taps[1:], strict=True):
        summed.addcmul_(each, along(tap.weights))
    if reading.beside_silence is None or not may_hold_silence(batch, summed):
        return summed
    # Where a tap is -inf, blend only the two middle taps, whose weights are not negative.
    (below, above), slopes = _middle_two(taken), scale_slopes(batch, signal)
    mended = blend_with_silence(below, above, along(reading.beside_silence), slopes, slopes)
    return summed.where(summed.detach().abs() < math.inf, mended)

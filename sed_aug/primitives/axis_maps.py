"""Maps that say where each position along time or frequency comes from.

Random parameters are stored as fractions of the clip's valid length, not as frame indices.
`locate` turns them into positions for a stream of a given size. It uses integer arithmetic, so
that streams at different rates agree exactly wherever they can.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from torch import Tensor

from sed_aug.arguments import ceil_div
from sed_aug.boxes import Range
from sed_aug.primitives.arrays import (
    Array,
    arange,
    as_array,
    library,
    maximum,
    minimum,
    to_float,
    to_int,
    to_widest_float,
    where,
)

SILENT = -1  # the source of a position that has no source
CUBIC = -0.75  # the coefficient of torch's bicubic kernel


class Axis(NamedTuple):
    """One axis of the signal: `size` positions, of which the first `valid` (B, 1) are valid.

    Its methods describe a stream that covers the same duration with another number of frames.
    """

    size: int
    valid: Array

    def valid_at(self, size: int) -> Array:
        """Return (B, 1): the number of valid frames of the stream."""
        return self.valid if size == self.size else ceil_div(self.valid * size, self.size)

    def positions(self, size: int) -> Array:
        return arange(size, self.valid)

    def valid_mask(self, size: int) -> Array:
        return self.positions(size) < self.valid_at(size)

    def signal_ranges(self, size: int) -> tuple[Array, Array]:
        """Return the signal positions [start, end) that belong to each frame of the stream.

        They are the valid positions whose middle lies in the frame. A frame that is too short to
        contain a middle gets the position under its own middle.
        """
        onsets = self.positions(size) * self.size
        start = minimum(_round_div(onsets, size), (2 * onsets + self.size) // (2 * size))
        end = maximum(_round_div(onsets + self.size, size), start + 1)
        return minimum(start[None], self.valid), minimum(end[None], self.valid)


class LocatedMap(NamedTuple):
    """A map whose fractions have been turned into positions, for a stream of `size` frames.

    Args:
        map: The map. Its `locate` says what `first` and `second` mean.
        axis: The signal's size and valid lengths along the map's axis.
        size: The number of frames of the stream.
        first: (B, n) positions, such as the start of a span.
        second: (B, n) further positions, such as the end of a span.

    Examples:
        >>> import torch
        >>> from sed_aug.primitives import Erase
        >>> from sed_aug.primitives.axis_maps import Axis
        >>> span = Erase(width=torch.tensor([0.5]), place=torch.tensor([1.0]), grid=10)
        >>> located = span.locate(Axis(size=40, valid=torch.tensor([[24]])), size=10)
        >>> int(located.first), int(located.second)
        (3, 6)
    """

    map: AxisMap
    axis: Axis
    size: int
    first: Array
    second: Array

    def at_size(self, size: int) -> LocatedMap:
        return self if size == self.size else self.map.locate(self.axis, size)

    def sources(self) -> Array:
        return self.map.sources(self)

    def destinations(self) -> Array:
        return self.map.destinations(self)

    def can_skip(self) -> bool:
        return self.map.can_skip(self.axis.size, self.size)


class Tap(NamedTuple):
    """One term of an interpolation: source positions (B, size), and weights or None for 1."""

    sources: Array
    weights: Array = None


class AxisMap(ABC):
    """The base class of the maps that a `Remap` applies along time or frequency.

    A subclass writes `locate` and `sources`, and `map_ranges` if batches have `events`. It then
    moves the signal and all other streams. The arrays are numpy arrays or tensors, so use the
    operators that both have.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch
        >>> from sed_aug.primitives import AxisMap, LocatedMap, Remap
        >>> class Reverse(AxisMap):
        ...     def locate(self, axis, size):
        ...         last = axis.valid_at(size) - 1
        ...         return LocatedMap(self, axis, size, last, last)
        ...     def sources(self, located):
        ...         return located.first - located.axis.positions(located.size)
        >>> batch = Batch(torch.zeros(1, 1, 8), lengths=[6], strong=torch.tensor([[[1, 0, 0, 0]]]))
        >>> Remap(torch.tensor([True]), time=Reverse()).run(batch).strong
        tensor([[[0, 0, 1, 0]]])
    """

    moves_frames: ClassVar[bool] = True
    keeps_every_frame: ClassVar[bool] = False
    interpolates: ClassVar[bool] = False

    @property
    def adds_silence(self) -> bool:
        """Whether a source can be SILENT."""
        return False

    @abstractmethod
    def locate(self, axis: Axis, size: int) -> LocatedMap:
        """Turn the drawn fractions into positions, for a stream of `size` frames."""

    @abstractmethod
    def sources(self, located: LocatedMap) -> Array:
        """Return (B, size): the nearest source of each valid frame of the stream."""

    def taps(self, located: LocatedMap) -> list[Tap]:
        """Return how torch interpolates the signal."""
        return [Tap(self.sources(located))]

    def can_skip(self, signal_size: int, size: int) -> bool:
        """Return whether `sources` can leave out frames of a stream that are still audible."""
        return False

    def destinations(self, located: LocatedMap) -> Array:
        """Return (B, size): where each frame is heard afterwards, or SILENT.

        Only the maps that can skip frames need this.
        """
        raise NotImplementedError

    def map_ranges(self, located: LocatedMap, start: Tensor, end: Tensor) -> list[Range]:
        """Return the parts of the ranges (B, E) that are left, at their new positions.

        The ranges are real numbers within the signal's valid length. A part may be empty.
        """
        raise ValueError(f"{type(self).__name__} cannot move events: it needs a method map_ranges")


@dataclass(frozen=True, eq=False)
class Roll(AxisMap):
    """A circular shift within the valid length.

    Args:
        shift: (B,) the distance, as a fraction of the valid length.
        grid: The distance is rounded to whole frames of a stream of this size.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch
        >>> from sed_aug.primitives import Remap, Roll
        >>> step = Remap(torch.tensor([True]), time=Roll(torch.tensor([0.25]), grid=4))
        >>> step.run(Batch(torch.tensor([[[1.0, 2, 3, 4]]]))).features
        tensor([[[4., 1., 2., 3.]]])
    """

    shift: Tensor
    grid: int

    keeps_every_frame = True

    def locate(self, axis: Axis, size: int) -> LocatedMap:
        """`first` is the distance, and `second` the number of frames after which it wraps."""
        shift, valid = as_array(self.shift, axis.valid)[:, None], axis.valid_at(size)
        steps = to_int((shift * to_float(axis.valid) * (self.grid / axis.size)).round())
        signal_distance = _round_div(steps * axis.size, self.grid) % maximum(axis.valid, 1)
        # A stream whose last valid frame is partly padding wraps that much later than the
        # signal. Half of the excess goes to each side of the seam.
        excess = valid * axis.size - axis.valid * size
        distance = _round_div(2 * signal_distance * size + excess, 2 * axis.size)
        if size % self.grid == 0:
            ends_on_grid = axis.valid * self.grid % axis.size == 0
            distance = where(ends_on_grid, steps * (size // self.grid), distance)
        period = maximum(valid, 1)
        return LocatedMap(self, axis, size, distance % period, period)

    def sources(self, located: LocatedMap) -> Array:
        _, axis, size, distance, period = located
        sources = axis.positions(size) - distance
        return where(sources < 0, sources + period, sources)

    def map_ranges(self, located: LocatedMap, start: Tensor, end: Tensor) -> list[Range]:
        start, end, period = start + located.first, end + located.first, located.second
        return [(start, end.clamp(max=period)), ((start - period).clamp(min=0), end - period)]


@dataclass(frozen=True, eq=False)
class Erase(AxisMap):
    """Silence over one span of each clip, or over n spans.

    Args:
        width: (B,) or (B, n), the width of a span, as a fraction of the valid length.
        place: The same shape, from 0 (the span starts with the clip) to 1 (it ends with the clip).
        grid: The edges are rounded to whole frames of a stream of this size.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch
        >>> from sed_aug.primitives import Erase, Remap
        >>> span = Erase(width=torch.tensor([0.5]), place=torch.tensor([1.0]), grid=4)
        >>> Remap(torch.tensor([True]), span).run(Batch(torch.ones(1, 1, 4), "power")).features
        tensor([[[1., 1., 0., 0.]]])
    """

    width: Tensor
    place: Tensor
    grid: int

    moves_frames = False

    @property
    def adds_silence(self) -> bool:
        return True

    def locate(self, axis: Axis, size: int) -> LocatedMap:
        """`first` and `second` (B, n) are the start and the end of each span."""
        steps, valid = axis.valid_at(self.grid), axis.valid_at(size)
        fraction = as_array(self.width, steps).reshape(len(steps), -1)
        width = to_int((fraction * to_float(steps)).round())
        # A short span must not round to nothing, unless one step is the whole clip.
        width = maximum(width, to_int((fraction > 0) & (steps > 1)))
        first = _choose_position(self.place, last=steps - width)
        start, end = (
            where(step == steps, valid, _clip(_round_div(step * size, self.grid), valid))
            for step in (first, first + width)
        )
        return LocatedMap(self, axis, size, start, end)

    def sources(self, located: LocatedMap) -> Array:
        return where(self.covers(located), SILENT, located.axis.positions(located.size))

    def can_skip(self, signal_size: int, size: int) -> bool:
        # The stream's edges must lie on the grid, and the signal must be able to show them.
        return size % self.grid != 0 or (size > signal_size and signal_size % self.grid != 0)

    def destinations(self, located: LocatedMap) -> Array:
        _, axis, size, _, _ = located
        outside, _ = self.overlaps(located.at_size(axis.size), *axis.signal_ranges(size))
        return where(outside, axis.positions(size), SILENT)

    def map_ranges(self, located: LocatedMap, start: Tensor, end: Tensor) -> list[Range]:
        # An empty span must not cut a range in two, so it is moved to the end.
        is_empty = located.first >= located.second
        span_starts, order = located.first.masked_fill(is_empty, located.size).sort(1)
        span_ends = located.second.masked_fill(is_empty, located.size).gather(1, order)
        parts = []
        for span_start, span_end in zip(
            span_starts.split(1, 1), span_ends.split(1, 1), strict=True
        ):
            parts.append((start, end.clamp(max=span_start)))
            start = start.clamp(min=span_end)
        return [*parts, (start, end)]

    @staticmethod
    def covers(spans: LocatedMap) -> Array:
        """Return (B, size): the frames that lie inside a span."""
        return Erase.covers_each(spans).any(1)

    @staticmethod
    def covers_each(spans: LocatedMap) -> Array:
        """Return (B, n, size): the frames that lie inside each of the spans."""
        positions = spans.axis.positions(spans.size)
        return (positions >= spans.first[..., None]) & (positions < spans.second[..., None])

    @staticmethod
    def overlaps(spans: LocatedMap, start: Array, end: Array) -> tuple[Array, Array]:
        """Return which ranges [start, end) (B, m) have a part outside a span, and one inside."""
        overlaps = minimum(end[:, None], spans.second[..., None]) - maximum(
            start[:, None], spans.first[..., None]
        )
        longest = library(overlaps).amax(overlaps, 1)
        return maximum(longest, 0) < end - start, longest > 0


@dataclass(frozen=True, eq=False)
class Window(AxisMap):
    """A window that is cut out of a silent canvas, and resized to the clip's valid length.

    The clip lies in the middle of the canvas. The resizing is bicubic, with aligned corners.

    Args:
        width: (B,) the size of the window, as a multiple of the valid length.
        place: (B,) from 0 (the window starts with the canvas) to 1 (it ends with the canvas).
        canvas: The size of the canvas, as a multiple of the valid length.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch
        >>> from sed_aug.primitives import Remap, Window
        >>> first_half = Window(width=torch.tensor([0.5]), place=torch.tensor([0.0]), canvas=1)
        >>> batch = Batch(torch.zeros(1, 1, 8), "db", strong=torch.tensor([[[1, 0, 0, 0]]]))
        >>> Remap(torch.tensor([True]), first_half).run(batch).strong
        tensor([[[1, 1, 0, 0]]])
    """

    width: Tensor
    place: Tensor
    canvas: float

    interpolates = True

    @property
    def adds_silence(self) -> bool:
        return self.canvas > 1

    def locate(self, axis: Axis, size: int) -> LocatedMap:
        """`first` is the window's start and `second` its width, in positions of the signal."""
        valid = to_float(axis.valid)
        canvas = maximum(to_int(valid * self.canvas), axis.valid)
        width = maximum(minimum(to_int(as_array(self.width, valid)[:, None] * valid), canvas), 1)
        start = _choose_position(self.place, last=canvas - width) - (canvas - axis.valid) // 2
        return LocatedMap(self, axis, size, start, width)

    def sources(self, located: LocatedMap) -> Array:
        _, axis, size, start, width = located
        # Times are in units of 1 / (2 * size) signal frames.
        onsets, end = axis.positions(size)[None] * axis.size, 2 * size * axis.valid
        middles = minimum(onsets + axis.size, axis.valid * size) + (onsets - size)
        times = middles * (width - 1) // maximum(axis.valid - 1, 1) + (2 * start + 1) * size
        if not self.adds_silence:
            return _clip(times, end - 1) // (2 * axis.size)
        return where((times >= 0) & (times < end), times // (2 * axis.size), SILENT)

    def can_skip(self, signal_size: int, size: int) -> bool:
        return True

    def destinations(self, located: LocatedMap) -> Array:
        _, axis, size, start, width = located
        first, end = axis.signal_ranges(size)
        audible = maximum(first, start) < minimum(end, start + width)
        # The inverse of `sources`, in its units, for the middle of the part that is in view.
        onsets, view_end = (
            axis.positions(size)[None] * axis.size,
            minimum(axis.valid, start + width),
        )
        middles = maximum(onsets, start * size) + minimum(onsets + axis.size, view_end * size)
        stretched = (middles - (2 * start + 1) * size) * (axis.valid - 1)
        frames = (stretched // maximum(width - 1, 1) + size) // (2 * axis.size)
        return where(audible, _clip(frames, axis.valid_at(size) - 1), SILENT)

    def map_ranges(self, located: LocatedMap, start: Tensor, end: Tensor) -> list[Range]:
        _, axis, _, first, width = located
        # The corners are aligned: the middles of the first and last positions meet.
        slope = (axis.valid - 1).to(start.dtype).clamp(min=0.5) / (width - 1).clamp(min=0.25)
        start, end = (
            _clip((edge.clamp(first, first + width) - first - 0.5) * slope + 0.5, axis.valid)
            for edge in (start, end)
        )
        return [(start, end)]

    def taps(self, located: LocatedMap) -> list[Tap]:
        _, axis, size, start, width = located
        gaps = maximum(axis.valid - 1, 1)
        scaled = axis.positions(size) * (width - 1)
        below = scaled // gaps
        fraction = to_widest_float(scaled - below * gaps) / gaps
        taps = []
        for step in (-1, 0, 1, 2):
            sources = start + _clip(below + step, width - 1)
            sources = where((sources >= 0) & (sources < axis.valid), sources, SILENT)
            taps.append(Tap(sources, _cubic_weight(abs(fraction - step), near=step in (0, 1))))
        return taps


class Slide(Window):
    """A window whose `width` is 1. It moves by whole positions, so nothing is interpolated."""

    interpolates = False

    def taps(self, located: LocatedMap) -> list[Tap]:
        sources = located.first + located.axis.positions(located.size)
        return [Tap(where((sources >= 0) & (sources < located.axis.valid), sources, SILENT))]


@dataclass(frozen=True, eq=False)
class Stretch(Window):
    """A window that starts with the clip. If it is longer than the clip, it ends in silence.

    Args:
        width: (B,) the size of the window, as a multiple of the valid length. That is the speed.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch
        >>> from sed_aug.primitives import Remap, Stretch
        >>> batch = Batch(torch.zeros(1, 1, 8), "db", strong=torch.ones(1, 1, 4))
        >>> Remap(torch.tensor([True]), Stretch(torch.tensor([2.0]))).run(batch).strong
        tensor([[[1., 1., 0., 0.]]])
    """

    place: Tensor = field(default=None, init=False)  # type: ignore[assignment]
    canvas: float = field(default=math.inf, init=False)

    def locate(self, axis: Axis, size: int) -> LocatedMap:
        width = maximum(to_int(as_array(self.width, axis.valid)[:, None] * to_float(axis.valid)), 1)
        return LocatedMap(self, axis, size, library(width).zeros_like(width), width)


@dataclass(frozen=True, eq=False)
class Warp(AxisMap):
    """Moves one moment to another, and stretches the parts before and after it linearly.

    Args:
        source: (B,) the moment that moves, as a fraction of the valid length.
        target: (B,) where it moves to, likewise.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch
        >>> from sed_aug.primitives import Remap, Warp
        >>> warp = Warp(source=torch.tensor([0.25]), target=torch.tensor([0.5]))
        >>> batch = Batch(torch.zeros(1, 1, 8), "db", strong=torch.tensor([[[1, 0, 0, 0]]]))
        >>> Remap(torch.tensor([True]), warp).run(batch).strong
        tensor([[[1, 1, 0, 0]]])
    """

    source: Tensor
    target: Tensor

    interpolates = True

    def locate(self, axis: Axis, size: int) -> LocatedMap:
        """A warp is not rounded, so `first` and `second` are the source and the target."""
        source, target = (as_array(each, axis.valid) for each in (self.source, self.target))
        return LocatedMap(self, axis, size, source[:, None], target[:, None])

    def sources(self, located: LocatedMap) -> Array:
        _, axis, size, _, _ = located
        valid = to_float(axis.valid) * (size / axis.size)
        onsets = to_float(axis.positions(size))[None]
        times = self._source_times(located, (onsets + minimum(onsets + 1, valid)) / 2, valid)
        return _clip(to_int(times), axis.valid_at(size) - 1)

    def can_skip(self, signal_size: int, size: int) -> bool:
        return True

    def destinations(self, located: LocatedMap) -> Array:
        inverse = located._replace(first=located.second, second=located.first)
        return where(located.axis.valid_mask(located.size), self.sources(inverse), SILENT)

    def map_ranges(self, located: LocatedMap, start: Tensor, end: Tensor) -> list[Range]:
        inverse = located._replace(first=located.second, second=located.first)
        valid = located.axis.valid.to(start.dtype)
        start, end = (self._source_times(inverse, edge, valid) for edge in (start, end))
        return [(start, end)]

    def taps(self, located: LocatedMap) -> list[Tap]:
        _, axis, size, source, target = located
        located = located._replace(first=to_widest_float(source), second=to_widest_float(target))
        middles, last = (
            to_widest_float(axis.positions(size))[None] + 0.5,
            maximum(axis.valid - 1, 0),
        )
        times = _clip(self._source_times(located, middles, to_widest_float(axis.valid)) - 0.5, last)
        below = to_int(times)
        return [Tap(below, 1 - (times - below)), Tap(minimum(below + 1, last), times - below)]

    def _source_times(self, located: LocatedMap, times: Array, valid: Array) -> Array:
        source, target = located.first, located.second.clip(1e-6, 1 - 1e-6)
        after = valid - (valid - times) * ((1 - source) / (1 - target))
        return where(times < target * valid, times * (source / target), after)


class PinnedWarp(Warp):
    """A warp between the middles of the first and the last position, so that both are kept."""

    def _source_times(self, located: LocatedMap, times: Array, valid: Array) -> Array:
        inner = _clip(times - 0.5, valid - 1)
        return times + (super()._source_times(located, inner, valid - 1) - inner)


def _round_div(numerator: Array, denominator: int) -> Array:
    return (2 * numerator + denominator) // (2 * denominator)


def _clip(positions: Array, last: Array) -> Array:
    return maximum(minimum(positions, last), 0)


def _choose_position(place: Tensor, last: Array) -> Array:
    """Return one of 0 ... `last`. They are equally probable if `place` is uniform in [0, 1)."""
    fraction = as_array(place, last).reshape(len(last), -1)
    return minimum(to_int(fraction * to_float(last + 1)), last)


def _cubic_weight(distance: Array, near: bool) -> Array:
    if near:
        return ((CUBIC + 2) * distance - (CUBIC + 3)) * distance**2 + 1
    return CUBIC * (distance - 1) * (distance - 2) ** 2

"""Where each position along time or frequency comes from.

A map is drawn in shares of the valid length. It turns into positions only when it meets a
stream, in whole-number arithmetic, so that all rates agree exactly wherever they can.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

SILENT = -1  # the source of a position that has none
_CUBIC = -0.75  # the coefficient of torch's bicubic kernel


class Axis(NamedTuple):
    """The signal's extent: `size` positions, of which each clip's first `valid` (B, 1) count."""

    size: int
    valid: Tensor

    def valid_at(self, size: int) -> Tensor:
        return -(-self.valid * size // self.size)

    def positions(self, size: int) -> Tensor:
        return torch.arange(size, device=self.valid.device)

    def are_read(self, sources: Tensor) -> Tensor:
        """(B, size): the frames of a stream that are among the `sources` of its valid frames."""
        clips, size = sources.shape
        counts = (self.positions(size) < self.valid_at(size)) & (sources != SILENT)
        read = counts.new_zeros(clips, size + 1)  # with a spare last column for all others
        return read.scatter(1, torch.where(counts, sources, size), True)[:, :-1]

    def owned(self, size: int) -> tuple[Tensor, Tensor]:
        """The signal positions [first, end) in which each frame of such a stream is heard.

        Those are the valid ones whose middle it holds or, if it is too short, the one under it.
        """
        onsets = self.positions(size) * self.size
        first = _nearest(onsets, size).minimum((2 * onsets + self.size) // (2 * size))
        end = _nearest(onsets + self.size, size).maximum(first + 1)
        return first.minimum(self.valid), end.minimum(self.valid)


class Tap(NamedTuple):
    """One term of a weighted sum: source positions (B, size), and weights or None for 1."""

    sources: Tensor
    weights: Tensor | None = None


class AxisMap(ABC):
    @property
    @abstractmethod
    def uncovers(self) -> bool:
        """Whether a source can be SILENT."""

    @abstractmethod
    def sources(self, axis: Axis, size: int) -> Tensor:
        """(B, size): the nearest source of each valid position of a stream of that size."""

    def taps(self, axis: Axis, dtype: torch.dtype) -> list[Tap]:
        """How the signal itself is read."""
        return [Tap(self.sources(axis, axis.size))]

    def can_skip(self, signal_size: int, size: int) -> bool:
        """Whether `sources` can leave out frames of such a stream that are still heard."""
        return False

    def destinations(self, axis: Axis, size: int) -> Tensor:
        """(B, size): where each frame is heard afterwards, or SILENT. For maps that can skip."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Roll(AxisMap):
    """A circular shift by `shift` (B,) of the valid length, in whole steps of 1 / `grid`."""

    shift: Tensor
    grid: int

    @property
    def uncovers(self) -> bool:
        return False

    def sources(self, axis: Axis, size: int) -> Tensor:
        return (axis.positions(size) - self.distance(axis, size)) % axis.valid_at(size).clamp(min=1)

    def distance(self, axis: Axis, size: int) -> Tensor:
        """(B, 1): how many of its own positions a stream of that size moves."""
        steps = (self.shift[:, None] * axis.valid * (self.grid / axis.size)).round().long()
        signal_distance = _nearest(steps * axis.size, self.grid) % axis.valid.clamp(min=1)
        # A stream whose last valid frame is partly padding wraps that much later than the
        # signal. Half of the excess goes to each side of the seam.
        excess = axis.valid_at(size) * axis.size - axis.valid * size
        distance = _nearest(2 * signal_distance * size + excess, 2 * axis.size)
        if size % self.grid:
            return distance
        ends_on_grid = axis.valid * self.grid % axis.size == 0
        return torch.where(ends_on_grid, steps * (size // self.grid), distance)


@dataclass(frozen=True, eq=False)
class Erase(AxisMap):
    """Silence over `width` (B,) of the valid length, in whole steps of 1 / `grid`.

    `place` (B,) runs from 0, at the start, to 1, where the span ends with the clip. With both
    of shape (B, n), there are n spans.
    """

    width: Tensor
    place: Tensor
    grid: int

    @property
    def uncovers(self) -> bool:
        return True

    def sources(self, axis: Axis, size: int) -> Tensor:
        start, end = self.span(axis, size)
        positions = axis.positions(size)
        inside = (positions >= start[..., None]) & (positions < end[..., None])
        return torch.where(inside.any(1), SILENT, positions)

    def can_skip(self, signal_size: int, size: int) -> bool:
        # The stream's edges must lie on the grid, and the signal must be able to show them.
        return size % self.grid != 0 or (size > signal_size and signal_size % self.grid != 0)

    def destinations(self, axis: Axis, size: int) -> Tensor:
        heard, _ = self.overlaps(axis, *axis.owned(size))
        return torch.where(heard, axis.positions(size), SILENT)

    def overlaps(self, axis: Axis, first: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
        """Which ranges [first, end) (B, n) of the signal have a part outside a span, and inside."""
        span_start, span_end = (edge[..., None] for edge in self.span(axis, axis.size))
        inside = (end[:, None].minimum(span_end) - first[:, None].maximum(span_start)).amax(1)
        return inside.clamp(min=0) < end - first, inside > 0

    def span(self, axis: Axis, size: int) -> tuple[Tensor, Tensor]:
        """(B, n) twice: the first silent position in a stream of that size, and the next heard."""
        steps, share = axis.valid_at(self.grid), self.width.reshape(len(self.width), -1)
        # A short span must not round to nothing, unless one step is the whole clip.
        width = (share * steps).round().long().maximum(((share > 0) & (steps > 1)).long())
        first = _placed(self.place, room=steps - width)
        valid = axis.valid_at(size)
        start, end = (
            torch.where(step == steps, valid, _nearest(step * size, self.grid).minimum(valid))
            for step in (first, first + width)
        )
        return start, end


@dataclass(frozen=True, eq=False)
class Window(AxisMap):
    """A window of `width` (B,) times the valid length, resized to it with aligned corners.

    It is cut at `place` (B,), from 0 to 1, out of a silent canvas of `canvas` times the valid
    length, with the clip in the middle.
    """

    width: Tensor
    place: Tensor
    canvas: float

    @property
    def uncovers(self) -> bool:
        return self.canvas > 1

    def bounds(self, axis: Axis) -> tuple[Tensor, Tensor]:
        """(B, 1) twice: the window's first position in the signal, and its size."""
        canvas = (axis.valid.float() * self.canvas).long().maximum(axis.valid)
        width = (self.width[:, None] * axis.valid).long().minimum(canvas).clamp(min=1)
        return _placed(self.place, room=canvas - width) - (canvas - axis.valid) // 2, width

    def sources(self, axis: Axis, size: int) -> Tensor:
        start, width = self.bounds(axis)
        # Times are in units of 1 / (2 * size) signal frames.
        onsets = axis.positions(size) * axis.size
        middles = onsets + (onsets + axis.size).minimum(axis.valid * size)
        stretched = (middles - size) * (width - 1) // (axis.valid - 1).clamp(min=1)
        times = (2 * start + 1) * size + stretched
        if not self.uncovers:
            times = times.minimum(2 * size * axis.valid - 1).clamp(min=0)
        inside = (times >= 0) & (times < 2 * size * axis.valid)
        return torch.where(inside, times // (2 * axis.size), SILENT)

    def can_skip(self, signal_size: int, size: int) -> bool:
        return True

    def destinations(self, axis: Axis, size: int) -> Tensor:
        start, width = self.bounds(axis)
        first, end = axis.owned(size)
        heard = first.maximum(start) < end.minimum(start + width)
        # The inverse of `sources`, in its units, for the middle of the part that is in view.
        onsets, view_end = axis.positions(size) * axis.size, axis.valid.minimum(start + width)
        middles = onsets.maximum(start * size) + (onsets + axis.size).minimum(view_end * size)
        stretched = (middles - (2 * start + 1) * size) * (axis.valid - 1)
        frames = (stretched // (width - 1).clamp(min=1) + size) // (2 * axis.size)
        return torch.where(heard, frames.minimum(axis.valid_at(size) - 1).clamp(min=0), SILENT)

    def taps(self, axis: Axis, dtype: torch.dtype) -> list[Tap]:
        start, width = self.bounds(axis)
        gaps = (axis.valid - 1).clamp(min=1)
        scaled = axis.positions(axis.size) * (width - 1)
        below, fraction = scaled // gaps, (scaled % gaps).to(dtype) / gaps
        taps = []
        for step in (-1, 0, 1, 2):
            sources = start + (below + step).clamp(min=0).minimum(width - 1)
            sources = torch.where((sources >= 0) & (sources < axis.valid), sources, SILENT)
            taps.append(Tap(sources, _cubic((fraction - step).abs(), near=step in (0, 1))))
        return taps


@dataclass(frozen=True, eq=False)
class Stretch(Window):
    """A window from the clip's start, which runs on into silence if it is the wider."""

    place: Tensor = field(default=None, init=False)  # type: ignore[assignment]
    canvas: float = field(default=math.inf, init=False)

    def bounds(self, axis: Axis) -> tuple[Tensor, Tensor]:
        width = (self.width[:, None] * axis.valid).long().clamp(min=1)
        return torch.zeros_like(width), width


@dataclass(frozen=True, eq=False)
class Warp(AxisMap):
    """Takes the moment `source` (B,) to `target` (B,), in shares of the valid length."""

    source: Tensor
    target: Tensor

    @property
    def uncovers(self) -> bool:
        return False

    def sources(self, axis: Axis, size: int) -> Tensor:
        valid = axis.valid.float() * (size / axis.size)
        onsets = axis.positions(size).float()
        sources = self._times((onsets + (onsets + 1).minimum(valid)) / 2, valid).long()
        return sources.minimum(axis.valid_at(size) - 1).clamp(min=0)

    def can_skip(self, signal_size: int, size: int) -> bool:
        return True

    def destinations(self, axis: Axis, size: int) -> Tensor:
        frames = Warp(self.target, self.source).sources(axis, size)
        return torch.where(axis.positions(size) < axis.valid_at(size), frames, SILENT)

    def taps(self, axis: Axis, dtype: torch.dtype) -> list[Tap]:
        last = (axis.valid - 1).clamp(min=0)
        middles = axis.positions(axis.size).to(dtype) + 0.5
        times = (self._times(middles, axis.valid.to(dtype)) - 0.5).clamp(min=0).minimum(last)
        below, fraction = times.long(), times.frac()
        return [Tap(below, 1 - fraction), Tap((below + 1).minimum(last), fraction)]

    def _times(self, times: Tensor, valid: Tensor) -> Tensor:
        source, target = self.source[:, None], self.target[:, None].clamp(1e-6, 1 - 1e-6)
        after = valid - (valid - times) * ((1 - source) / (1 - target))
        return torch.where(times < target * valid, times * (source / target), after)


def _nearest(numerator: Tensor, denominator: int) -> Tensor:
    return (2 * numerator + denominator) // (2 * denominator)


def _placed(place: Tensor, room: Tensor) -> Tensor:
    """One of 0 ... `room`, each equally likely for a uniform `place`."""
    return (place.reshape(len(place), -1) * (room + 1)).long().minimum(room)


def _cubic(distance: Tensor, near: bool) -> Tensor:
    if near:
        return ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance**2 + 1
    return _CUBIC * (distance - 1) * (distance - 2) ** 2

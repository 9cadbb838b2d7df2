"""The geometry of a draw: what each step does to each clip, in frames and bands.

It is computed once for each call, before any data moves. A `Placement` describes one step for the
signal. A `Move` describes it for all other streams. The moves
hold tables for each size of stream, so that `streams.py` only has to apply them.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from sed_aug.primitives.arrays import (
    Array,
    is_known_true,
    mark_in_rows,
    maximum,
    minimum,
    stack,
    take_in_rows,
    to_int,
    true_or_all_indices,
    where,
)
from sed_aug.primitives.axis_maps import SILENT, Axis, Erase, LocatedMap, Tap

if TYPE_CHECKING:
    from sed_aug.primitives.base import BuiltInPrimitive

Mask = Array | None  # None stands for a mask that is known to be true everywhere


class Placement(NamedTuple):
    """One step, with the positions that it has in the signal of one batch."""

    step: BuiltInPrimitive
    active: Array  # (B,): the clips that the step changes
    before: Axis  # the time axis, with the valid lengths before the step
    after: Axis
    time: LocatedMap | None = None
    frequency: LocatedMap | None = None
    # Tables that only torch needs, from the step's `prepare`.
    masks: tuple[Array, Array] | None = None
    readings: tuple[Reading, ...] = ()

    def with_masks(self) -> Placement:
        return self._replace(masks=(self.valid_mask(), self.changed_mask()))

    def valid_mask(self) -> Array:
        """Return (B, T): the valid frames before the step."""
        return self.masks[0] if self.masks else self.before.valid_mask(self.before.size)

    def changed_mask(self) -> Array:
        """Return (B, T): the valid frames of the active clips after the step."""
        if self.masks:
            return self.masks[1]
        return self.after.positions(self.after.size) < self.after.valid * self.active[:, None]


class Reading(NamedTuple):
    """How torch reads the signal along one axis. The position after the last holds the fill."""

    across_bands: bool
    taps: list[Tap]
    # For interpolating beside digital silence, from the two middle taps alone: (3, B, size) the
    # weight of the first, and the gain in dB of each if the other is silent.
    beside_silence: Array | None


class StreamSizes(NamedTuple):
    """The numbers of frames that the streams of a batch have."""

    labels: Collection[int]  # of the streams in which short events must not be lost
    others: Collection[int]
    has_events: bool


class SkippedFrames(NamedTuple):
    """A list of the n frames that are still audible after a time map, but that no frame reads."""

    clips: Array  # (n,)
    frames: Array  # (3, n): the frame itself, and its neighbours on the left and on the right
    is_read: Array  # (2, n): whether those neighbours are read
    destinations: Array  # (n,): where the frame is audible

    @classmethod
    def of(cls, located: LocatedMap, read: Array, changed: Mask) -> SkippedFrames:
        is_read, destinations = mark_in_rows(read, located.size), located.destinations()
        is_skipped = ~is_read & (destinations != SILENT)
        if changed is not None:
            is_skipped &= changed
        clips, frames = true_or_all_indices(is_skipped)
        # On a GPU, the list has all frames. One that is not skipped is its own, read, neighbour.
        skipped = is_skipped[clips, frames]
        left = maximum(frames - to_int(skipped), 0)
        right = minimum(frames + to_int(skipped), located.axis.valid_at(located.size)[clips, 0] - 1)
        frames = stack([frames, left, maximum(right, 0)], "int64")
        destinations = maximum(destinations[clips, frames[0]], 0)
        return cls(clips, frames, is_read[clips, frames[1:]] | ~skipped, destinations)


class FrameTable(NamedTuple):
    """What each frame of a stream reads."""

    sources: Array | None  # (B, T), or None if every frame stays where it is
    silent: Array | None  # (B, T): the frames that become 0, if there can be any
    skipped: SkippedFrames | None = None

    @classmethod
    def of(cls, located: LocatedMap, active: Array, keeps_events: bool) -> FrameTable:
        axis, size = located.axis, located.size
        changed, sources, silent = _changed_frames(axis, active, size), located.sources(), None
        if changed is not None:
            sources = where(changed, sources, axis.positions(size))
        if located.map.adds_silence:
            silent = sources == SILENT
        skipped = None
        if keeps_events and located.can_skip():
            read = sources if silent is None else where(silent, size, sources)
            skipped = SkippedFrames.of(located, read, changed)
        if not located.map.moves_frames:
            return cls(None, silent, skipped)
        return cls(sources if silent is None else maximum(sources, 0), silent, skipped)

    def followed_by(self, later: FrameTable) -> list[FrameTable]:
        """Compose the two tables, unless one of them has to look at the values for short events."""
        if self.skipped or later.skipped:
            return [self, later]
        sources, silent = self.sources, self.silent
        if later.sources is not None:
            sources = later.sources if sources is None else take_in_rows(sources, later.sources)
            silent = None if silent is None else take_in_rows(silent, later.sources)
        if later.silent is not None:
            silent = later.silent if silent is None else silent | later.silent
        return [FrameTable(sources, silent)]


class Gather(NamedTuple):
    """One time map, or several neighbouring ones. Its dicts have an entry for each stream size."""

    labels: dict[int, list[FrameTable]]
    others: dict[int, list[FrameTable]]
    valid: dict[int, Mask]  # (B, 1, T), for labels
    keeps_every_frame: bool
    maps: list[tuple[LocatedMap, Array]]  # for events: each time map, and its active clips

    @classmethod
    def of(cls, time: LocatedMap, active: Array, sizes: StreamSizes) -> Gather:
        return cls(
            {size: [FrameTable.of(time.at_size(size), active, True)] for size in sizes.labels},
            {size: [FrameTable.of(time.at_size(size), active, False)] for size in sizes.others},
            {size: _valid_frames(time.axis, size) for size in sizes.labels},
            time.map.keeps_every_frame,
            [(time, active)] if sizes.has_events else [],
        )

    def followed_by(self, later: Gather) -> Gather:
        labels, others = (
            {
                size: [*tables[:-1], *tables[-1].followed_by(*after[size])]
                for size, tables in before.items()
            }
            for before, after in ((self.labels, later.labels), (self.others, later.others))
        )
        keeps_every_frame = self.keeps_every_frame and later.keeps_every_frame
        return Gather(labels, others, self.valid, keeps_every_frame, self.maps + later.maps)


class Mix(NamedTuple):
    """A blend of each active clip with its partner."""

    active: Mask  # (B, 1)
    partners: Array  # (B,)
    weights: Array  # (B,): of the clip itself
    union: bool
    valid: dict[int, Mask]  # (B, 1, T): the valid frames before the blend
    changed: dict[int, Mask]  # (B, 1, T): those of the active clips after it
    own_is_louder: Array | None = None  # (B, 1, 1, T), for directions
    span: LocatedMap | None = None  # where the partner is heard, if not everywhere
    span_fraction: Array | None = None  # (B,): of the valid length

    @classmethod
    def of(
        cls, placement: Placement, partners: Array, weights: Array, union: bool, sizes: StreamSizes
    ) -> Mix:
        _, active, before, after, *_ = placement
        valid, changed = {}, {}
        for size in {*sizes.labels, *sizes.others}:
            valid[size] = _valid_frames(before, size)
            frames = _changed_frames(after, active, size)
            changed[size] = None if frames is None else frames[:, None]
        rows = None if is_known_true(active) else active[:, None]
        return cls(rows, partners, weights, union, valid, changed)


class Insert(NamedTuple):
    """A span of each clip that is replaced by the same span of its partner."""

    partners: Array  # (B,)
    union: bool
    span: LocatedMap
    width: Array  # (B, 1): of the span, in frames of the signal. It is 0 in unchanged clips.
    lengths: Array  # (B, 1): the valid frames of the signal
    inside: dict[int, Array]  # (B, 1, T): the frames in the span
    # For labels, (B, 1, T). A frame that an edge of the span cuts in two holds both clips.
    holds_own: dict[int, Array]
    holds_partner: dict[int, Array]
    valid: dict[int, Mask]

    @classmethod
    def of(
        cls, span: LocatedMap, axis: Axis, partners: Array, union: bool, sizes: StreamSizes
    ) -> Insert:
        inside = {
            size: Erase.covers(span.at_size(size))[:, None]
            for size in {*sizes.labels, *sizes.others}
        }
        holds_own, holds_partner, valid = {}, {}, {}
        for size in sizes.labels:
            partly_outside, partly_inside = Erase.overlaps(span, *axis.signal_ranges(size))
            holds_own[size] = partly_outside[:, None] | ~inside[size]
            holds_partner[size] = partly_inside[:, None] | inside[size]
            valid[size] = _valid_frames(axis, size)
        width = span.second - span.first
        return cls(
            partners, union, span, width, axis.valid, inside, holds_own, holds_partner, valid
        )


class BandMap(NamedTuple):
    """A map of frequency. It matters only if there are events, whose bands it may remove."""

    frequency: LocatedMap
    active: Array  # (B,)
    time: Axis
    valid: dict[int, Mask]  # (B, 1, T), for labels
    during: LocatedMap | None = None  # the span of time, if `frequency` erases a rectangle

    @classmethod
    def of(cls, placement: Placement, frequency: LocatedMap, sizes: StreamSizes) -> BandMap:
        valid = {size: _valid_frames(placement.after, size) for size in sizes.labels}
        return cls(frequency, placement.active, placement.after, valid)


class Rotation(NamedTuple):
    """A signed permutation of the axes x, y and z. Only directions follow it."""

    axes: Array  # (B, 3): the source of each axis
    signs: Array  # (B, 3)
    changed: dict[int, Mask]  # (B, T): the valid frames of the active clips

    @classmethod
    def of(cls, placement: Placement, axes: Array, signs: Array, sizes: StreamSizes) -> Rotation:
        axis, active = placement.after, placement.active
        return cls(
            axes, signs, {size: _changed_frames(axis, active, size) for size in sizes.labels}
        )


Move = Gather | Mix | Insert | BandMap | Rotation


def compose_gathers(moves: list[Move]) -> list[Move]:
    """Join neighbouring time maps, so that a stream is read once for all of them."""
    composed: list[Move] = []
    for move in moves:
        if isinstance(move, Gather) and composed and isinstance(composed[-1], Gather):
            composed[-1] = composed[-1].followed_by(move)
        else:
            composed.append(move)
    return composed


def _valid_frames(axis: Axis, size: int) -> Mask:
    return None if is_known_true(axis.valid == axis.size) else axis.valid_mask(size)[:, None]


def _changed_frames(axis: Axis, active: Array, size: int) -> Mask:
    if is_known_true(active & (axis.valid[:, 0] == axis.size)):
        return None
    return axis.positions(size) < axis.valid_at(size) * active[:, None]

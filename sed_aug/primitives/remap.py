"""The time map and the frequency map."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from sed_aug.batch import Batch, Kind
from sed_aug.primitives.axis_maps import SILENT, Axis, AxisMap, Tap
from sed_aug.primitives.base import Primitive
from sed_aug.primitives.log_silence import may_hold_silence, mixed_with_silence, slopes
from sed_aug.primitives.planes import active, padded_with, signal_planes, with_signal
from sed_aug.primitives.silence import Fill, fill_values, silence_scale
from sed_aug.scale import Scale

_FREQUENCY, _TIME = 2, 3


@dataclass(frozen=True, eq=False)
class Remap(Primitive):
    """Reads the signal through a map of time, of frequency, or both; labels follow time.

    The two maps share one primitive so that what both uncover is the same silence.
    """

    time: AxisMap | None = None
    frequency: AxisMap | None = None
    fill: Fill = None

    @property
    def moves_labels(self) -> bool:
        return self.time is not None

    @property
    def uncovers(self) -> bool:
        return any(axis_map and axis_map.uncovers for axis_map in (self.time, self.frequency))

    def can_skip_labels(self, batch: Batch) -> bool:
        """Whether taking the nearest frame is not enough for some of the batch's labels."""
        sizes = (labels.shape[-1] for labels in batch.streams(Kind.FRAME_LABELS).values())
        return self.time is not None and any(self.time.can_skip(batch.frames, n) for n in sizes)

    def check(self, batch: Batch) -> None:
        if self.frequency is not None:
            batch.require_features("A frequency map")
        if self.uncovers:
            silence_scale(batch, self.fill)

    def run(self, batch: Batch) -> Batch:
        planes = signal_planes(batch)
        maps = {}
        if self.time is not None:
            maps[_TIME] = self.time, time_axis(batch)
        if self.frequency is not None:
            maps[_FREQUENCY] = self.frequency, frequency_axis(batch)
        fill = fill_values(batch, planes, self.fill) if self.uncovers else None
        interpolated = False
        for dim, (axis_map, axis) in maps.items():
            taps = axis_map.taps(axis, planes.dtype)
            summed = functools.reduce(torch.add, (_read(planes, dim, tap, fill) for tap in taps))
            if len(taps) > 1 and may_hold_silence(batch, summed):
                summed = summed.where(
                    summed.isfinite(), _near_silence(batch, planes, dim, taps, fill)
                )
            planes = summed
            interpolated |= len(taps) > 1
        if interpolated and batch.scale is not None and not Scale.of(batch.scale).is_log:
            planes = planes.clamp(min=0)
        return self.move_streams(with_signal(batch, self.chosen, planes))

    def move_streams(self, batch: Batch) -> Batch:
        """Labels and embeddings take their nearest frame, so that hard labels stay hard.

        An event that this would skip, though it is heard, joins its destination by maximum.
        """
        if self.time is None:
            return batch
        before = batch.streams(*Kind)
        after, axis, labels = {}, time_axis(batch), batch.streams(Kind.FRAME_LABELS)
        for name, stream in batch.streams(Kind.FRAME_LABELS, Kind.EMBEDDINGS).items():
            size = stream.shape[-1]
            sources, changed = (
                self.time.sources(axis, size),
                batch.valid_mask(size) & self.chosen[:, None],
            )
            moved = _gathered(stream, torch.where(changed, sources, axis.positions(size)))
            if name in labels and self.time.can_skip(axis.size, size):
                read = axis.are_read(sources)
                to = torch.where(changed & ~read, self.time.destinations(axis, size), SILENT)
                valid = padded_with(batch, stream, stream.new_zeros(()))
                moved = _with_skipped_events(moved, valid, read, to)
            after[name] = moved
        for weak, strong in batch.label_pairs().items():
            gone = active(batch, before[strong]) & ~active(batch, after[strong])
            after[weak] = before[weak].masked_fill(gone, 0)
        return batch.updated(after)


def time_axis(batch: Batch) -> Axis:
    return Axis(batch.frames, batch.valid_frames()[:, None])


def frequency_axis(batch: Batch) -> Axis:
    return Axis(batch.bands, torch.full((batch.clips, 1), batch.bands, device=batch.signal.device))


def _gathered(stream: Tensor, sources: Tensor) -> Tensor:
    """The frames `sources` (B, T) of `stream` (B, K, T), with zeros where those are SILENT."""
    index = (sources - SILENT).clamp(0, stream.shape[-1])[:, None].expand(stream.shape)
    return functional.pad(stream, (1, 0)).gather(2, index)


def _with_skipped_events(moved: Tensor, labels: Tensor, read: Tensor, to: Tensor) -> Tensor:
    """`moved` (B, K, T), raised to each frame of `labels` at its destination in `to` (B, T).

    A frame is left out if a neighbour that was `read` is as high, so long events do not grow.
    """
    if labels.dtype == torch.bool:  # which a GPU cannot reduce
        return _with_skipped_events(moved.byte(), labels.byte(), read, to).bool()
    limits = (torch.finfo if labels.is_floating_point() else torch.iinfo)(labels.dtype)
    lowest, highest = labels.new_full((), limits.min), labels.new_full((), limits.max)
    # A bound for each frame is several times faster than a mask.
    shown = labels.detach().minimum(torch.where(read, highest, lowest)[:, None])
    shown = functional.pad(shown, (1, 1), value=limits.min)
    lost = torch.where(labels > shown[..., :-2].maximum(shown[..., 2:]), labels, lowest)
    index = (to - SILENT)[:, None].expand(moved.shape)  # SILENT goes to a spare first column
    return (
        functional.pad(moved, (1, 0)).scatter_reduce(2, index, lost, "amax")[..., 1:].contiguous()
    )


def _near_silence(
    batch: Batch, planes: Tensor, dim: int, taps: list[Tap], fill: Tensor | None
) -> Tensor:
    """For where a tap is -inf: a blend of the two middle ones, whose weights are not negative."""
    pair = taps[len(taps) // 2 - 1 :][:2]
    below, above = (_read(planes, dim, Tap(tap.sources), fill) for tap in pair)
    one, other = (
        torch.ones_like(tap.sources) if tap.weights is None else tap.weights for tap in pair
    )
    weights, slope = _along(one / (one + other), dim, planes), slopes(batch, planes)
    return mixed_with_silence(below, above, weights, slope, slope)


def _along(table: Tensor, dim: int, like: Tensor) -> Tensor:
    """(B, n) shaped to broadcast against `like`, which has n positions along `dim`."""
    return table.reshape([size if axis in (0, dim) else 1 for axis, size in enumerate(like.shape)])


def _read(values: Tensor, dim: int, tap: Tap, fill: Tensor | None) -> Tensor:
    sources = _along(tap.sources, dim, values)
    taken = values.gather(dim, sources.clamp(0, values.shape[dim] - 1).expand(values.shape))
    if fill is not None:
        taken = torch.where(sources == SILENT, fill, taken)
    return taken if tap.weights is None else taken * _along(tap.weights, dim, values)

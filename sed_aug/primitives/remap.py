"""The time map and the frequency map."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from sed_aug.batch import Batch, Kind
from sed_aug.primitives.axis_maps import SILENT, Axis, AxisMap, Tap
from sed_aug.primitives.base import Primitive
from sed_aug.primitives.planes import active, signal_planes, with_signal, written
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
            planes = functools.reduce(torch.add, (_read(planes, dim, tap, fill) for tap in taps))
            interpolated |= len(taps) > 1
        if interpolated and batch.scale is not None and not Scale.of(batch.scale).is_log:
            planes = planes.clamp(min=0)
        return self.move_streams(with_signal(batch, self.chosen, planes))

    def move_streams(self, batch: Batch) -> Batch:
        """Labels and embeddings take their nearest frame, so that hard labels stay hard."""
        if self.time is None:
            return batch
        before = batch.streams(*Kind)
        after = {}
        for name, stream in batch.streams(Kind.FRAME_LABELS, Kind.EMBEDDINGS).items():
            sources = self.time.sources(time_axis(batch), stream.shape[-1])
            fill = stream.new_zeros(()) if self.time.uncovers else None
            after[name] = written(batch, self.chosen, _read(stream, 2, Tap(sources), fill), stream)
        for weak, strong in batch.label_pairs().items():
            gone = active(batch, before[strong]) & ~active(batch, after[strong])
            after[weak] = before[weak].masked_fill(gone, 0)
        return batch.updated(after)


def time_axis(batch: Batch) -> Axis:
    return Axis(batch.frames, batch.valid_frames()[:, None])


def frequency_axis(batch: Batch) -> Axis:
    return Axis(batch.bands, torch.full((batch.clips, 1), batch.bands, device=batch.signal.device))


def _read(values: Tensor, dim: int, tap: Tap, fill: Tensor | None) -> Tensor:
    shape = [size if axis in (0, dim) else 1 for axis, size in enumerate(values.shape)]
    sources = tap.sources.reshape(shape)
    taken = values.gather(dim, sources.clamp(0, values.shape[dim] - 1).expand(values.shape))
    if fill is not None:
        taken = torch.where(sources == SILENT, fill, taken)
    return taken if tap.weights is None else taken * tap.weights.reshape(shape)

"""Bringing a teacher's and a student's predictions onto one time axis."""

import torch
from torch import Tensor

from sed_aug.batch import Batch
from sed_aug.primitives import AxisMap, Params, Splice
from sed_aug.primitives.axis_maps import SILENT, Axis
from sed_aug.primitives.base import Primitive
from sed_aug.primitives.execute import checked_steps
from sed_aug.primitives.transfer import steps_on


def follow(predictions: Tensor, params: Params, batch: Batch) -> Tensor:
    """Predictions for `batch`, moved and mixed as the draw `params` does with its labels.

    They are (B, K, T') at any rate, or (B, K), which only mixing changes.
    """
    name = "weak" if predictions.ndim == 2 else "pseudo_strong"
    streams = _bare(batch).replace(**{name: predictions})
    for step in _steps(params, batch):
        streams = step.move_streams(streams)
    return getattr(streams, name)


def invert(predictions: Tensor, params: Params, batch: Batch) -> tuple[Tensor, Tensor]:
    """Predictions (B, K, T') for the augmented batch, put back where they lie in `batch`.

    Also returns (B, T'), true for the valid frames of `batch` that the draw let through; the
    others are 0. Mixing cannot be undone, so a mixed clip's predictions keep its partner's events.
    """
    streams, frames = _bare(batch).replace(strong=predictions.detach()), predictions.shape[-1]
    survives = streams.valid_mask(frames)
    places = torch.arange(frames, device=predictions.device).expand(batch.clips, -1)
    for step in _steps(params, batch):
        if (time := getattr(step, "time", None)) is not None:
            axis = Axis(streams.frames, streams.valid_frames()[:, None])
            moved = _destinations(time, axis, frames).gather(1, places.clamp(min=0))
            places = torch.where(step.chosen[:, None], moved, places)
        elif isinstance(step, Splice):
            replaced = step.inside(streams, frames)
            places = places.masked_fill(replaced.gather(1, places.clamp(min=0)), SILENT)
        survives = survives & (places != SILENT)
        streams = step.move_streams(streams)
    found = predictions.take_along_dim(places.clamp(min=0)[:, None], -1)
    return found.masked_fill(~survives[:, None], 0), survives


def _steps(params: Params, batch: Batch) -> list[Primitive]:
    return steps_on(batch.signal.device, checked_steps(batch, params))


def _bare(batch: Batch) -> Batch:
    """Only what decides where frames go."""
    lengths = None if batch.lengths is None else batch.valid_frames()
    return Batch(batch.features, lengths=lengths, waveform=batch.waveform)


def _destinations(time: AxisMap, axis: Axis, frames: int) -> Tensor:
    """(B, frames): where each frame ends up, or SILENT."""
    positions = axis.positions(frames).expand(len(axis.valid), -1)
    sources = time.sources(axis, frames)
    heard = (sources != SILENT) & (positions < axis.valid_at(frames))
    # What is not heard goes to a spare last column.
    read = torch.where(heard, sources, frames)
    nowhere = positions.new_full((len(heard), frames + 1), SILENT)
    first, last = (
        nowhere.scatter_reduce(1, read, positions, reduce, include_self=False)[:, :-1]
        for reduce in ("amin", "amax")
    )
    destinations = (first + last) // 2
    if time.can_skip(axis.size, frames):
        return torch.where(first == SILENT, time.destinations(axis, frames), destinations)
    return destinations

"""Clips as tensors, and their padding into batches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.data import Dataset

from sed_aug.data.corpus import Clip
from sed_aug.events import Event
from sed_aug.features import LogMel
from sed_aug.scale import Scale


class Example(NamedTuple):
    clip_id: str
    signal: Tensor  # features (F, T) or a waveform (N,), without padding
    strong: Tensor
    weak: Tensor


def frame_labels(
    events: Sequence[Event], rows: dict[str, int], frames: int, frame_seconds: float
) -> Tensor:
    """(K, frames): 1 where a frame's middle is in an event, which always gets at least one."""
    labels = torch.zeros(len(rows), frames)
    for onset, offset, label in events:
        first, end = round(onset / frame_seconds), min(round(offset / frame_seconds), frames)
        if end <= first:
            first = min(int((onset + offset) / 2 / frame_seconds), frames - 1)
            end = first + 1
        labels[rows[label], first:end] = 1
    return labels


class ClipDataset(Dataset[Example]):
    """Each clip's features, or its waveform, with a label frame for `label_pool` feature frames."""

    def __init__(
        self,
        clips: Sequence[Clip],
        classes: Sequence[str],
        front_end: LogMel,
        label_pool: int,
        as_waveforms: bool,
    ) -> None:
        self.clips = clips
        self.rows = {name: row for row, name in enumerate(classes)}
        self.front_end = front_end
        self.label_pool = label_pool
        self.as_waveforms = as_waveforms

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> Example:
        clip, front_end = self.clips[index], self.front_end
        signal = clip.audio.load(front_end.sample_rate)
        frames = int(front_end.frame_count(len(signal)))
        if not self.as_waveforms:
            signal = front_end(signal[None])[0][0, :, :frames]
        frame_seconds = self.label_pool * front_end.hop_length / front_end.sample_rate
        strong = frame_labels(clip.events, self.rows, -(-frames // self.label_pool), frame_seconds)
        weak = torch.zeros(len(self.rows))
        weak[[self.rows[event.label] for event in clip.events]] = 1
        return Example(clip.id, signal, strong, weak)


def padded_to(stream: Tensor, frames: int) -> Tensor:
    """`stream` (..., T) cut, or padded with zeros, to `frames`."""
    return pad(stream, (0, frames - stream.shape[-1]))


def collate(examples: Sequence[Example], label_pool: int, scale: Scale) -> dict[str, Any]:
    """Pads features to whole label frames, so that both span the same time."""
    clip_ids, signals, strong, weak = zip(*examples, strict=True)
    lengths = [signal.shape[-1] for signal in signals]
    label_frames = max(1, *(labels.shape[-1] for labels in strong))
    is_waveform = signals[0].ndim == 1
    size = max(lengths) if is_waveform else label_frames * label_pool
    return {
        "waveform" if is_waveform else "features": torch.stack(
            [padded_to(s, size) for s in signals]
        ),
        "scale": scale,
        "lengths": torch.tensor(lengths),
        "strong": torch.stack([padded_to(labels, label_frames) for labels in strong]),
        "weak": torch.stack(weak),
        "clip_ids": list(clip_ids),
    }

"""Clips as tensors, and their padding into batches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.data import Dataset

from sed_aug.data.corpus import Clip
from sed_aug.data.labeller import Labeller
from sed_aug.features import LogMel
from sed_aug.scale import Scale


class Example(NamedTuple):
    clip_id: str
    signal: Tensor  # features (F, T) or a waveform (N,), without padding
    strong: Tensor
    weak: Tensor


class ClipDataset(Dataset[Example]):
    """Each clip's features, or its waveform, and its labels."""

    def __init__(
        self, clips: Sequence[Clip], front_end: LogMel, labeller: Labeller, as_waveforms: bool
    ) -> None:
        self.clips = clips
        self.front_end = front_end
        self.labeller = labeller
        self.as_waveforms = as_waveforms

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> Example:
        clip, front_end = self.clips[index], self.front_end
        signal = clip.audio.load(front_end.sample_rate)
        frames = int(front_end.frame_count(len(signal)))
        if not self.as_waveforms:
            signal = front_end(signal[None])[0][0, :, :frames]
        strong, weak = self.labeller.strong(clip.events, frames), self.labeller.weak(clip.events)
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

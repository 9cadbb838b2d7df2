"""Padding clips into batches."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from sed_aug.data.dataset import Example
from sed_aug.scale import Scale

_SAMPLES = "audio", "waveform"


def collate_features(examples: Sequence[Example], label_pool: int) -> dict[str, Any]:
    """Pads features to whole label frames, so that both span the same time."""
    label_frames = _label_frames(examples)
    return {
        "features": _stacked([e.signal for e in examples], label_frames * label_pool),
        "scale": _joined([e.scale for e in examples if e.scale is not None]),
        **_lengths_and_labels(examples, label_frames),
    }


def collate_waveforms(
    examples: Sequence[Example], label_samples: int, sample_rate: int
) -> dict[str, Any]:
    """Pads waveforms and labels to the same time, in label frames of `label_samples`."""
    label_frames = _spanned_label_frames(examples, label_samples)
    return {
        "waveform": _stacked([e.signal for e in examples], label_frames * label_samples),
        "sample_rate": sample_rate,
        **_lengths_and_labels(examples, label_frames),
    }


def collate_for_device(examples: Sequence[Example], label_samples: int) -> dict[str, Any]:
    """The labels of `collate_features`, with the `audio` that the features are yet to come from."""
    samples = _spanned_label_frames(examples, label_samples) * label_samples
    return {
        "audio": _stacked([e.signal for e in examples], samples),
        **_lengths_and_labels(examples, _label_frames(examples)),
    }


def collate_samples_as_bits(
    examples: list[Example], collate: Callable[[list[Example]], dict[str, Any]]
) -> dict[str, Any]:
    """`collate`, with the float32 samples viewed as integers.

    In true half precision, Lightning rounds every float of a batch. For samples, that would add
    noise which is louder than the quiet bands.
    """
    batch = collate(examples)
    return batch | {key: batch[key].float().view(torch.int32) for key in _SAMPLES if key in batch}


def samples_as_floats(batch: dict[str, Any]) -> dict[str, Any]:
    """A copy of `batch` in which `collate_samples_as_bits` is undone."""
    keys = [key for key in _SAMPLES if key in batch and batch[key].dtype == torch.int32]
    return {**batch, **{key: batch[key].view(torch.float32) for key in keys}}


def _label_frames(examples: Sequence[Example]) -> int:
    return max(1, *(e.strong.shape[-1] for e in examples))


def _spanned_label_frames(examples: Sequence[Example], label_samples: int) -> int:
    """Some front ends' frames, and so their labels, stop short of the audio's end."""
    return max(_label_frames(examples), *(-(-len(e.signal) // label_samples) for e in examples))


def _lengths_and_labels(examples: Sequence[Example], label_frames: int) -> dict[str, Any]:
    first = examples[0]
    return {
        "lengths": torch.tensor([e.signal.shape[-1] for e in examples]),
        "strong": _stacked([e.strong for e in examples], label_frames),
        "weak": torch.stack([e.weak for e in examples]),
        **{key: _stacked([e.stored[key] for e in examples], label_frames) for key in first.stored},
        **{key: torch.tensor([e.group[key] for e in examples]) for key in first.group},
        "clip_ids": [e.clip_id for e in examples],
    }


def _stacked(streams: Sequence[Tensor], frames: int) -> Tensor:
    return torch.stack([pad(stream, (0, frames - stream.shape[-1])) for stream in streams])


def _joined(scales: Sequence[Scale]) -> Scale:
    """One scale for the clips of one front end."""
    first = scales[0]
    own = {name: torch.cat([scale.per_clip[name] for scale in scales]) for name in first.per_clip}
    return Scale(**{"slope": first.slope, "offset": first.offset, **own}) if own else first

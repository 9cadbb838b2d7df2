"""Turning clips into features and label tensors, and collating these into batches."""

import hashlib
import math
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from sed_aug import arguments, boxes
from sed_aug.data.corpus import SUPERVISIONS, AudioFile, Clip
from sed_aug.data.sampler import Groups
from sed_aug.data.stored_streams import StoredStream
from sed_aug.data.transforms import find_origin
from sed_aug.events import Event, merge_overlaps
from sed_aug.features import FrontEnd
from sed_aug.scale import Scale
from sed_aug.storage import atomic_write

CACHE_VERSION = 1
UNKNOWN = "unknown"  # the name of a stream in `extra_strong`
_NOT_SETTINGS = {*vars(nn.Module()), "backend"}

Features = tuple[Tensor, Scale]


class Labeller:
    """Makes label tensors. A label frame covers `pool` feature frames, or `frame_seconds`."""

    def __init__(
        self, classes: Sequence[str], pool: int, frame_seconds: float, keep_gaps: bool = False
    ) -> None:
        self.rows = {name: row for row, name in enumerate(classes)}
        self.pool = pool
        self.frame_seconds = frame_seconds
        self.keep_gaps = arguments.flag("keep_gaps", keep_gaps)

    def weak(
        self,
        events: Sequence[Event],
        confidences: Sequence[float] | None = None,
        tags: Sequence[str] = (),
    ) -> Tensor:
        """Return the highest confidence of each class, (K,)."""
        labels = [float(name in tags) for name in self.rows]
        for event, confidence in zip(events, confidences or repeat(1.0), strict=False):
            row = self.rows[event.label]
            labels[row] = max(labels[row], confidence)
        return torch.tensor(labels)

    def strong(
        self,
        events: Sequence[Event],
        feature_frames: int,
        confidences: Sequence[float] | None = None,
    ) -> Tensor:
        """Return (K, frames), with 1 where the centre of a frame is inside an event.

        Every event gets at least one frame. With `confidences`, a frame has the highest
        confidence of its events instead of 1.
        """
        frames = arguments.ceil_div(feature_frames, self.pool)
        labels = self._hard_labels(events, frames)
        if confidences is None:
            return labels
        soft = torch.zeros_like(labels)
        for confidence, event in sorted(zip(confidences, events, strict=True)):
            span = self._frames_of(event, frames)
            soft[self.rows[event.label], span.start : span.stop] = confidence
        return labels * soft

    def unknown(self, clip: Clip, feature_frames: int) -> Tensor:
        """Return (K, frames), with 1 where nobody has said whether the class is present."""
        frames = arguments.ceil_div(feature_frames, self.pool)
        if clip.known is None:
            return torch.zeros(len(self.rows), frames)
        return 1 - self._hard_labels(clip.known, frames)

    def events(self, clip: Clip, sample_rate: int) -> Tensor:
        """Return (E, 5): the class, the start and end in samples, and the bounds in hertz."""
        events = clip.events if clip.supervision == "strong" else ()
        if events and len(clip.frequencies) not in (0, len(events)):
            raise ValueError(
                f"the frequencies of {clip.id} must have one pair for each of its {len(events)} "
                f"events, got {len(clip.frequencies)}"
            )
        rows = []
        bounds = clip.frequencies or repeat((math.nan, math.nan))
        labelled = zip(events, bounds, clip.confidences or repeat(1.0), strict=False)
        for (onset, offset, label), (low, high), confidence in labelled:
            if not confidence:  # its box would keep the label of a masked event at the same time
                continue
            band = (math.nan, math.nan) if low >= high else (low, high)  # a click, not a box
            start = math.floor(onset * sample_rate)
            rows.append((self.rows[label], start, max(offset * sample_rate, start + 1), *band))
        return torch.tensor(rows, dtype=torch.float64).view(-1, 5)

    def _hard_labels(self, events: Sequence[Event], frames: int) -> Tensor:
        labels = torch.zeros(len(self.rows), frames)
        events = sorted(merge_overlaps(events), key=lambda event: (event.label, event.onset))
        spans = [self._frames_of(event, frames) for event in events]
        if self.keep_gaps:
            for index, (one, other) in enumerate(pairwise(events)):
                if one.label == other.label:
                    pause = (one.offset + other.onset) / 2 / self.frame_seconds
                    spans[index : index + 2] = _separate(spans[index], spans[index + 1], pause)
        for event, span in zip(events, spans, strict=True):
            labels[self.rows[event.label], span.start : span.stop] = 1
        return labels

    def _frames_of(self, event: Event, frames: int) -> range:
        onset, offset = event.onset / self.frame_seconds, event.offset / self.frame_seconds
        nearest = min(int((onset + offset) / 2), frames - 1)
        return range(round(onset), min(round(offset), frames)) or range(nearest, nearest + 1)


def _separate(one: range, other: range, pause: float) -> tuple[range, range]:
    """Remove a frame between spans that touch: at `pause`, unless a span would become empty."""
    if one.stop < other.start:
        return one, other
    if len(one) > 1 and (pause < other.start or len(other) == 1):
        return one[:-1], other
    return one, other[1:] or other


class FeatureCache:
    """Keeps the features of audio files on disk. Any number of processes can use it at once.

    The key of an entry consists of the file's path, size and modification time, the window, the
    channel, and the front end's settings. Entries are written atomically, and a damaged entry is
    computed again.
    """

    def __init__(self, folder: str | Path, front_end: FrontEnd) -> None:
        self.folder = Path(str(folder), f"v{CACHE_VERSION}-{_hash_settings(front_end)}")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.scale = front_end.scale

    def features(self, clip: Clip, compute: Callable[[Clip], Features]) -> Features:
        recording, start = find_origin(clip)
        if not isinstance(recording.audio, AudioFile):
            return compute(clip)
        file = recording.audio.path.resolve()
        status = file.stat()
        key = str(file), status.st_size, status.st_mtime_ns, float(start), clip.audio.duration
        channel = () if recording.audio.channel is None else (recording.audio.channel,)
        digest = hashlib.sha256(repr((*key, *channel)).encode()).hexdigest()
        path = self.folder / digest[:2] / f"{digest[2:32]}.npz"
        try:
            with path.open("rb") as entry, np.load(entry) as stored:
                arrays = {name: torch.from_numpy(array) for name, array in stored.items()}
            return arrays["features"], self.scale or Scale(arrays["slope"], arrays["offset"])
        except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
            features, scale = compute(clip)
        extra: dict[str, Any] = {} if self.scale else {"slope": scale.slope, "offset": scale.offset}
        with atomic_write(path) as partial, partial.open("wb") as new_entry:
            np.savez(new_entry, features=features.numpy(), **extra)
        return features, scale


def _hash_settings(front_end: FrontEnd) -> str:
    digest = hashlib.sha256()
    for module in front_end.modules():
        settings = {
            name: vars(value) if isinstance(value, Scale) else value
            for name, value in module.__getstate__().items()
            if name not in _NOT_SETTINGS
        }
        digest.update(repr((type(module).__qualname__, sorted(settings.items()))).encode())
    for tensor in (*front_end.buffers(), *front_end.parameters()):
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


class Example(NamedTuple):
    """One clip, ready to be collated."""

    clip_id: str
    signal: Tensor  # features (F, T) or a waveform (N,), without padding; kept channels come first
    strong: Tensor
    weak: Tensor
    unknown: Tensor | None  # like `strong`, if any clip is only partly reviewed
    events: Tensor | None  # in samples and hertz, if any clip has frequency bounds
    scale: Scale | None  # None for a waveform
    stored: dict[str, Tensor]  # embeddings and pseudo-labels, at the rate of `strong`
    group: dict[str, int]  # `groups` and `supervision`, if batches have them


@dataclass(eq=False, repr=False)
class ClipDataset(Dataset[Example]):
    """Loads the features or the waveform of each clip, together with its labels."""

    clips: Sequence[Clip]
    front_end: FrontEnd
    labeller: Labeller
    as_waveforms: bool
    stored: Mapping[str, StoredStream]
    cache: FeatureCache | None
    groups: Groups

    def __post_init__(self) -> None:
        self._is_all_strong = all(clip.supervision == "strong" for clip in self.clips)
        self._has_unknown = any(clip.known is not None for clip in self.clips)
        has_bounds = any(clip.frequencies for clip in self.clips)
        self._has_events = has_bounds and self.front_end.band_hertz is not None

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> Example:
        clip = self.clips[index]
        if self.as_waveforms:
            signal, scale = clip.audio.load(self.front_end.sample_rate), None
            frames = int(self.front_end.frame_count(signal.shape[-1]))
        else:
            compute = self._compute_features
            signal, scale = self.cache.features(clip, compute) if self.cache else compute(clip)
            frames = signal.shape[-1]
        strong = self.labeller.strong(clip.events, frames, clip.confidences)
        weak = self.labeller.weak(clip.events, clip.confidences, clip.tags)
        unknown = self.labeller.unknown(clip, frames) if self._has_unknown else None
        recording, start = find_origin(clip)
        if recording is not clip:  # a centred front end has a frame past the end of the window
            inside = math.ceil(clip.audio.duration / self.labeller.frame_seconds - 1e-6)
            strong[:, inside:] = strong[:, inside - 1 : inside]
        grid = strong.shape[-1], self.labeller.frame_seconds
        stored = {
            name: stream.read(recording.id, recording.audio.duration, start, *grid)
            for name, stream in self.stored.items()
        }
        rate = self.front_end.sample_rate
        events = self.labeller.events(clip, rate) if self._has_events else None
        group = self._group_fields(index)
        return Example(clip.id, signal, strong, weak, unknown, events, scale, stored, group)

    def _group_fields(self, index: int) -> dict[str, int]:
        kind = SUPERVISIONS.index(self.clips[index].supervision)
        if self.groups.names != SUPERVISIONS:
            return {"groups": int(self.groups.numbers[index]), "supervision": kind}
        return {} if self._is_all_strong else {"groups": kind}

    def _compute_features(self, clip: Clip) -> Features:
        samples = clip.audio.load(self.front_end.sample_rate)
        features, _, scale = self.front_end.with_scale(samples[None])
        return features[0, ..., : int(self.front_end.frame_count(samples.shape[-1]))], scale


@dataclass(frozen=True)
class Collator:
    """Pads examples to whole label frames, so that the signal and the labels span the same time.

    Args:
        key: The name of the signal in the batch: "features", "waveform", or "audio" for samples
            from which the device will compute the features.
        as_bits: Whether to view samples and events as integers. In true half precision, Lightning
            rounds every float of a batch, which would add noise louder than the quiet bands.
    """

    key: str
    front_end: FrontEnd
    label_pool: int
    as_bits: bool = False

    def __call__(self, examples: Sequence[Example]) -> dict[str, Any]:
        signals, first = [e.signal for e in examples], examples[0]
        lengths = [signal.shape[-1] for signal in signals]
        frames = max(1, *(e.strong.shape[-1] for e in examples))
        batch: dict[str, Any]
        if self.key == "features":
            scale = _join_scales([e.scale for e in examples if e.scale is not None])
            batch = {"features": _pad_and_stack(signals, frames * self.label_pool), "scale": scale}
        else:
            # With some front ends, the frames and their labels end before the audio does.
            step = self.label_pool * self.front_end.hop_length
            audio_frames = max(frames, arguments.ceil_div(max(lengths), step))
            samples = _pad_and_stack(signals, audio_frames * step)
            batch = {self.key: samples.float().view(torch.int32) if self.as_bits else samples}
            if self.key == "waveform":
                batch["sample_rate"], frames = self.front_end.sample_rate, audio_frames
        if rows := [e.events for e in examples if e.events is not None]:
            batch["events"] = self._collate_events(rows)
        if unknown := [e.unknown for e in examples if e.unknown is not None]:
            batch["extra_strong"] = {UNKNOWN: _pad_and_stack(unknown, frames)}
        return batch | {
            "lengths": torch.tensor(lengths),
            "strong": _pad_and_stack([e.strong for e in examples], frames),
            "weak": torch.stack([e.weak for e in examples]),
            **{k: _pad_and_stack([e.stored[k] for e in examples], frames) for k in first.stored},
            **{k: torch.tensor([e.group[k] for e in examples]) for k in first.group},
            "clip_ids": [e.clip_id for e in examples],
        }

    def _collate_events(self, rows: list[Tensor]) -> Tensor:
        events, front = pad_sequence(rows, True, boxes.PADDING), self.front_end
        if self.key != "waveform":
            events = boxes.convert_to_features(events, 1 / front.hop_length, front.band_hertz)
        events = events.float()
        # In a long clip, float32 can round a very short event to nothing.
        start, end = events[..., boxes.START], events[..., boxes.END]
        end.copy_(end.maximum(start.nextafter(start + math.inf)))
        return events.view(torch.int32) if self.as_bits else events


def _pad_and_stack(streams: Sequence[Tensor], frames: int) -> Tensor:
    return torch.stack([pad(stream, (0, frames - stream.shape[-1])) for stream in streams])


def _join_scales(scales: Sequence[Scale]) -> Scale:
    """Combine the scales that one front end gave to single clips."""
    first = scales[0]
    own = {name: torch.cat([scale.per_clip[name] for scale in scales]) for name in first.per_clip}
    return Scale(**{"slope": first.slope, "offset": first.offset, **own}) if own else first

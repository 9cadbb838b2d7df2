"""Audio, clips and corpora: what every data source produces."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from sed_aug import arguments, limits
from sed_aug.audio.files import Channel, decoded_info, load_audio, load_part, read_info_and_digest
from sed_aug.events import Event

SPLITS = ("train", "val", "test")
# The kinds of labels. Batches refer to them by their position here.
SUPERVISIONS = ("strong", "weak", "unlabelled")
_MIN_TRUE_CONFIDENCE = 0.5


class Audio(Protocol):
    """Sound that is read or generated only when it is needed."""

    @property
    def duration(self) -> float:
        """The length in seconds."""

    def load(self, sample_rate: int) -> Tensor:
        """Return the float32 samples: (N,), or (C, N) if an attribute `kept_channels` is C."""


def count_kept_channels(audio: object) -> int | None:
    """Return the size of the channel axis of the samples, or None if they have no such axis."""
    return getattr(audio, "kept_channels", None)


@dataclass(frozen=True)
class AudioFile:
    """An `Audio` that is stored in a file."""

    path: Path
    duration: float
    channel: Channel = None
    # Copies have the same digest if they were opened with the same arguments.
    digest: str = field(default="", compare=False)
    is_decoded: bool = field(default=False, compare=False)  # so that `digest` is of all samples
    kept_channels: int | None = None  # their number, if `channel` is "all"

    @classmethod
    def from_path(cls, path: Path, decode: bool = True, channel: Channel = None) -> AudioFile:
        """Read the header and, with `decode`, every sample, so that a damaged file fails now."""
        info, digest = read_info_and_digest(path, decode, channel)
        if not decode and Path(path).suffix.lower() == ".mp3":  # its header may give an estimate
            info = decoded_info(path, channel)
        if not info.samples:
            raise ValueError(f"{path} holds no samples")
        if channel == "all":
            name = f"the number of channels of {path}"
            kept = arguments.integer(name, info.channels, high=limits.MAX_CHANNELS)
            return cls(path, info.duration, channel, digest, decode, kept)
        if channel is not None:
            arguments.integer(f"channel of {path}", channel, 0, info.channels - 1)
        return cls(path, info.duration, channel, digest, decode)

    def load(self, sample_rate: int) -> Tensor:
        return load_audio(self.path, sample_rate, channel=self.channel)

    def part(self, start: float, duration: float, sample_rate: int) -> Tensor:
        """Seek to `start`, and return up to `duration` seconds of the samples of `load`."""
        if arguments.number("start", start, low=0) >= self.duration:
            shape = (0,) if self.kept_channels is None else (self.kept_channels, 0)
            return torch.empty(shape, dtype=torch.float32)
        length = round(arguments.number("duration", duration, low=0) * sample_rate)
        return load_part(self.path, round(start * sample_rate), length, sample_rate, self.channel)


def load_span(audio: Audio, start: float, duration: float, sample_rate: int) -> Tensor:
    """Return `duration` seconds from `start`. Audio without a `part` method is loaded in full."""
    if hasattr(audio, "part"):
        return audio.part(start, duration, sample_rate)
    first = round(start * sample_rate)
    return audio.load(sample_rate)[..., first : first + round(duration * sample_rate)].clone()


@dataclass(frozen=True)
class Clip:
    """A piece of audio with its labels.

    Args:
        id: A name that is unique in its split. Batches list it in `clip_ids`.
        audio: Any object with a `duration` in seconds, and a method `load(sample_rate)` that
            returns the mono float32 samples as a tensor of shape (N,). To return (C, N), it also
            needs an attribute `kept_channels` that is C.
        events: The strong labels, each an `Event(onset, offset, label)` with times in seconds.
        supervision: "strong" if `events` lists all events, "weak" if only `tags` are known, or
            "unlabelled".
        tags: The weak labels: the classes that can be heard anywhere in the clip.
        confidences: For soft labels, a value from 0 to 1 for each event.
        source: The name of the part of the data that the clip comes from, for use in quotas.
        frequencies: The lowest and highest frequency of each event in hertz, if they are known.
            NaN means that there is no bound.
        known: For a recording that was only partly reviewed, the spans in which `events` is right
            about a class. Elsewhere that class is unknown, and is not trained on.

    Examples:
        >>> import torch
        >>> from sed_aug.data import Clip
        >>> from sed_aug.events import Event
        >>> class Noise:
        ...     duration = 2.0
        ...     def load(self, sample_rate):
        ...         return torch.randn(2 * sample_rate)
        >>> events = Event(0.0, 0.5, "dog"), Event(1.0, 1.5, "cat")
        >>> Clip("yard", Noise(), events, confidences=(0.9, 0.2)).true_events
        (Event(onset=0.0, offset=0.5, label='dog'),)
    """

    id: str
    audio: Audio
    events: tuple[Event, ...]
    supervision: str = "strong"
    tags: tuple[str, ...] = ()
    confidences: tuple[float, ...] | None = None
    source: str | None = None
    frequencies: tuple[tuple[float, float], ...] = field(default=(), compare=False)
    known: tuple[Event, ...] | None = None

    @property
    def true_tags(self) -> tuple[str, ...]:
        """The classes that can be heard in the clip, from its weak or its strong labels."""
        return tuple(sorted({*self.tags, *(event.label for event in self.true_events)}))

    @property
    def true_events(self) -> tuple[Event, ...]:
        """The events that metrics count. With soft labels, they need a confidence of 0.5."""
        return true_events(self.events, self.confidences)


@dataclass(frozen=True)
class Corpus:
    """A data set: its classes, and its clips by split. `SEDDataModule` makes batches from it.

    Args:
        classes: The names of the classes, in the order of the rows of the label tensors.
        splits: The clips of "train", "val" and "test". A split can be left out.

    Examples:
        >>> from sed_aug.data import Corpus, synthetic_scenes
        >>> scenes = synthetic_scenes(scenes={"train": 10})
        >>> clips = scenes.splits["train"]
        >>> corpus = Corpus(scenes.classes, {"train": clips[:8], "val": clips[8:]})
        >>> [clip.id for clip in corpus.splits["val"]]
        ['train_00008', 'train_00009']
    """

    classes: Sequence[str]
    splits: Mapping[str, Sequence[Clip]]

    @cached_property
    def channels(self) -> int | None:
        """The number of channels that every clip keeps, or None for mono samples (N,)."""
        examples = {count_kept_channels(c.audio): c.id for s in self.splits.values() for c in s}
        if len(examples) > 1:
            found = ", ".join(f"{count} in {name}" for count, name in examples.items())
            raise ValueError(f"all clips must have the same kept_channels, got {found}")
        return next(iter(examples), None)


def true_events(events: Sequence[Event], confidences: Sequence[float] | None) -> tuple[Event, ...]:
    if confidences is None:
        return tuple(events)
    pairs = zip(events, confidences, strict=True)
    return tuple(event for event, value in pairs if value >= _MIN_TRUE_CONFIDENCE)


def fingerprint(clips: Sequence[Clip]) -> str:
    """Hash the clips' order, ids, sources, lengths and labels. The audio is not read."""
    digest = hashlib.sha256()
    for clip in clips:
        events = [f"{onset:.3f} {offset:.3f} {label}" for onset, offset, label in clip.events]
        numbers = [f"{each:.3f}" for each in (clip.audio.duration, *(clip.confidences or ()))]
        digest.update(ascii((clip.id, clip.supervision, clip.tags, events, numbers)).encode())
        digest.update((clip.source or "").encode(errors="replace"))
        if clip.known is not None:
            digest.update(ascii([f"{on:.3f} {off:.3f} {c}" for on, off, c in clip.known]).encode())
    return digest.hexdigest()

"""What every data source produces."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor

from sed_aug.events import Event

SPLITS = ("train", "val", "test")
SUPERVISIONS = (
    "strong",
    "weak",
    "unlabelled",
)  # the kinds of labels, in the order of their numbers
_LEAST_TRUE_CONFIDENCE = 0.5


class Audio(Protocol):
    """Sound that is read or made only when it is asked for."""

    @property
    def duration(self) -> float:
        """In seconds."""

    def load(self, sample_rate: int) -> Tensor:
        """The mono float32 samples."""


def part_of(audio: Audio, start: float, duration: float, sample_rate: int) -> Tensor:
    """Some seconds of `audio`, without the rest if it has a `part` method, as files do."""
    if hasattr(audio, "part"):
        return audio.part(start, duration, sample_rate)
    first = round(start * sample_rate)
    return audio.load(sample_rate)[first : first + round(duration * sample_rate)].clone()


@dataclass(frozen=True)
class Clip:
    """A sound, and what is known of it.

    Args:
        supervision: "strong" if `events` are all there are, "weak" if only `tags`, the classes
            heard anywhere in it, are known, or "unlabelled".
        confidences: for soft labels, one from 0 to 1 for each event.
        source: a name for the part of the data that it comes from, which quotas can use.
        frequencies: the low and high bound of each event in hertz, if the labels have any.
    """

    id: str
    audio: Audio
    events: tuple[Event, ...]
    supervision: str = "strong"
    tags: tuple[str, ...] = ()
    confidences: tuple[float, ...] | None = None
    source: str | None = None
    frequencies: tuple[tuple[float, float], ...] = field(default=(), compare=False)

    @property
    def true_events(self) -> tuple[Event, ...]:
        """Those that metrics count: of soft labels, the ones from 0.5 up."""
        return true_events(self.events, self.confidences)


@dataclass(frozen=True)
class Corpus:
    """The classes in label order, and the clips of "train", "val" and "test"."""

    classes: Sequence[str]
    splits: Mapping[str, Sequence[Clip]]


def true_events(events: Sequence[Event], confidences: Sequence[float] | None) -> tuple[Event, ...]:
    if confidences is None:
        return tuple(events)
    pairs = zip(events, confidences, strict=True)
    return tuple(event for event, value in pairs if value >= _LEAST_TRUE_CONFIDENCE)


def fingerprint(clips: Sequence[Clip]) -> str:
    """Of the clips' order, names, sources, lengths and labels. The audio is not read."""
    digest = hashlib.sha256()
    for clip in clips:
        events = [f"{onset:.3f} {offset:.3f} {label}" for onset, offset, label in clip.events]
        numbers = [f"{each:.3f}" for each in (clip.audio.duration, *(clip.confidences or ()))]
        digest.update(ascii((clip.id, clip.supervision, clip.tags, events, numbers)).encode())
        digest.update((clip.source or "").encode(errors="replace"))
    return digest.hexdigest()

"""The scores and the truth of a set of clips, checked once and laid out for every metric."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sed_aug.arguments import positive
from sed_aug.events import Event
from sed_aug.metrics.clip_scores import ClipScores, checked_classes, checked_clip
from sed_aug.metrics.postprocessing import runs
from sed_aug.metrics.truth import PackedTruth, Spans

Scores = Mapping[Any, ClipScores]
Truth = Mapping[Any, Sequence[Event]]
Durations = Mapping[Any, float]

# Times are compared in whole microseconds, so that float error cannot decide an exact tie.
TICKS_PER_SECOND = 1e6


class Slots(NamedTuple):
    """One class's scores, clips end to end. Slot i lasts from `edges[i]` to `edges[i + 1]`.

    A clip's last slot has no frame and scores -inf, so no detection runs on into the next clip.
    """

    scores: np.ndarray
    edges: np.ndarray
    clips: np.ndarray


class Scorable(ABC):
    """What the metrics read."""

    classes: list[str]
    truth: PackedTruth
    durations: np.ndarray

    @abstractmethod
    def slots(self, k: int) -> Slots:
        """Those of class `k`."""

    def detections(self, k: int, threshold: float) -> Spans:
        scores, edges, clips = self.slots(k)
        starts, stops = runs(scores > threshold)
        return Spans(clips[starts], edges[starts], edges[stops])


class Corpus(Scorable):
    """Frame scores, with one slot for each edge."""

    def __init__(
        self,
        scores: Scores,
        truth: Truth,
        classes: Sequence[str],
        durations: Durations | None = None,
    ) -> None:
        require_same_clips("scores", scores, truth)
        self.classes = checked_classes(classes)
        clips = [checked_clip(f"clip {i!r}", scores[i], len(self.classes)) for i in scores]
        self.truth = PackedTruth(truth, list(scores), self.classes)
        if durations is None:
            self.durations = np.array([clip.edges[-1] for clip in clips])
        else:
            self.durations = checked_durations(durations, "scores", scores)

        sizes = [len(clip.edges) for clip in clips]
        self.edges = np.concatenate([clip.edges for clip in clips])
        self.slot_clips = np.repeat(np.arange(len(clips)), sizes)
        self._has_frame = np.ones(len(self.edges), dtype=bool)
        self._has_frame[np.cumsum(sizes) - 1] = False
        self._scores = [clip.scores for clip in clips]

    def class_scores(self, k: int) -> np.ndarray:
        """The score of class `k` in each slot. One class at a time keeps the copy small."""
        slots = np.full(len(self.edges), -np.inf)
        slots[self._has_frame] = np.concatenate([scores[k] for scores in self._scores])
        return slots

    def slots(self, k: int) -> Slots:
        return Slots(self.class_scores(k), self.edges, self.slot_clips)


def require_same_clips(name: str, clips: Mapping, truth: Truth) -> None:
    _require_mapping(name, clips)
    _require_clips("truth", truth, name, clips)
    _require_clips(name, clips, "truth", truth)
    if not clips:
        raise ValueError(f"{name} must hold at least one clip, got none")


def checked_durations(durations: Durations, name: str, clips: Mapping) -> np.ndarray:
    _require_clips("durations", durations, name, clips)
    return np.array([positive(f"clip {i!r}: duration", durations[i]) for i in clips])


def _require_mapping(name: str, value: Any) -> None:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a mapping from clip ids, got {type(value).__name__}")


def _require_clips(name: str, clips: Mapping, source_name: str, source: Mapping) -> None:
    _require_mapping(name, clips)
    missing = [clip_id for clip_id in source if clip_id not in clips]
    if missing:
        raise ValueError(
            f"clip {missing[0]!r} is in {source_name} but not in {name}, "
            f"which lacks {len(missing)} of {len(source)} clips"
        )

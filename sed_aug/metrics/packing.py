"""Checks the predictions and the true events of many clips, and packs them into flat arrays.

Every metric reads these arrays, so it works on frame scores and on lists of events alike.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sed_aug.arguments import number, positive
from sed_aug.events import Event, merge_overlaps
from sed_aug.metrics.clip_scores import ClipScores, check_classes, check_clip, find_runs

# The keys of all four are clip ids.
Scores = Mapping[Any, ClipScores]
Truth = Mapping[Any, Sequence[Event]]
Durations = Mapping[Any, float]
Confidences = Mapping[Any, Sequence[float]]

# Times are compared in whole microseconds, so that a rounding error cannot decide an exact tie.
TICKS_PER_SECOND = 1e6


class Slots(NamedTuple):
    """The scores of one class in all clips, end to end.

    Slot i is a frame of the clip `clips[i]`, and lasts from `edges[i]` to `edges[i + 1]`. Each
    clip ends with one extra slot that scores -inf, so no detection continues into the next clip.
    """

    scores: np.ndarray
    edges: np.ndarray
    clips: np.ndarray


class Spans(NamedTuple):
    """Events of one class that do not overlap, ordered by clip index and then by time."""

    clips: np.ndarray
    onsets: np.ndarray
    offsets: np.ndarray


class Tracks(NamedTuple):
    """All true events, ordered by clip, class and time. A track is one class in one clip."""

    onsets: np.ndarray
    offsets: np.ndarray
    seconds_before: np.ndarray  # the summed lengths of all earlier events
    event_bounds: np.ndarray  # track i has the events from event_bounds[i] to event_bounds[i + 1]
    track_bounds: np.ndarray  # clip i has the tracks from track_bounds[i] to track_bounds[i + 1]
    track_classes: np.ndarray


class PackedTruth:
    """The true events of `clip_ids`, with overlaps merged and clips and classes as indices."""

    def __init__(self, truth: Truth, clip_ids: Sequence[Any], classes: Sequence[str]) -> None:
        class_index = {name: k for k, name in enumerate(classes)}
        rows = sorted(
            (clip, class_index[label], onset, offset)
            for clip, clip_id in enumerate(clip_ids)
            for onset, offset, label in merge_overlaps(
                _check_events(f"clip {clip_id!r}", "truth", truth[clip_id], class_index)
            )
        )
        columns = np.array(rows, dtype=np.float64).reshape(-1, 4).T.copy()
        self._clips, self._classes = columns[:2].astype(np.int64)
        onsets, offsets = columns[2:]
        lengths = offsets - onsets
        self.class_counts = np.bincount(self._classes, minlength=len(classes))
        self.class_seconds = np.bincount(self._classes, lengths, minlength=len(classes))

        firsts = np.flatnonzero(np.diff(self._clips * len(classes) + self._classes, prepend=-1))
        self.tracks = Tracks(
            onsets,
            offsets,
            seconds_before=np.append(0.0, np.cumsum(lengths)),
            event_bounds=np.append(firsts, len(rows)),
            track_bounds=np.searchsorted(self._clips[firsts], np.arange(len(clip_ids) + 1)),
            track_classes=self._classes[firsts],
        )

    def spans(self, k: int) -> Spans:
        """The true events of class `k`."""
        chosen = self._classes == k
        return Spans(self._clips[chosen], self.tracks.onsets[chosen], self.tracks.offsets[chosen])


class PackedClips(ABC):
    """What every metric reads. `name` is what error messages call the `predictions`."""

    durations: np.ndarray

    def __init__(
        self, name: str, predictions: Mapping, truth: Truth, classes: Sequence[str]
    ) -> None:
        require_same_clips(name, predictions, truth)
        self.classes = check_classes(classes)
        self.truth = PackedTruth(truth, list(predictions), self.classes)

    @abstractmethod
    def slots(self, k: int) -> Slots:
        """The scores of class `k`."""

    def detect(self, k: int, threshold: float) -> Spans:
        """The events of class `k` that score above `threshold`."""
        scores, edges, clips = self.slots(k)
        starts, stops = find_runs(scores > threshold)
        return Spans(clips[starts], edges[starts], edges[stops])


class PackedScores(PackedClips):
    """Frame scores. They are copied one class at a time, which keeps the memory small."""

    def __init__(
        self,
        scores: Scores,
        truth: Truth,
        classes: Sequence[str],
        durations: Durations | None = None,
    ) -> None:
        super().__init__("scores", scores, truth, classes)
        clips = [check_clip(f"clip {i!r}", scores[i], len(self.classes)) for i in scores]
        if durations is None:
            self.durations = np.array([clip.edges[-1] for clip in clips])
        else:
            self.durations = check_durations(durations, "scores", scores)

        sizes = [len(clip.edges) for clip in clips]
        self._scores = [clip.scores for clip in clips]
        self._edges = np.concatenate([clip.edges for clip in clips])
        self._clips = np.repeat(np.arange(len(clips)), sizes)
        self._is_frame = np.ones(len(self._edges), dtype=bool)
        self._is_frame[np.cumsum(sizes) - 1] = False

    def slots(self, k: int) -> Slots:
        scores = np.full(len(self._edges), -np.inf)
        scores[self._is_frame] = np.concatenate([clip[k] for clip in self._scores])
        return Slots(scores, self._edges, self._clips)


class PackedDetections(PackedClips):
    """Detected events. A class scores the highest confidence at each moment, or else -inf.

    The slots of a class have only the edges of its own events, so no time is rounded to a frame.
    """

    def __init__(
        self,
        detections: Truth,
        truth: Truth,
        classes: Sequence[str],
        durations: Durations,
        confidences: Confidences | None = None,
    ) -> None:
        super().__init__("detections", detections, truth, classes)
        self.durations = check_durations(durations, "detections", detections)
        class_index = {name: k for k, name in enumerate(self.classes)}
        self._rows: list[list[tuple[float, int, float, float]]] = [[] for _ in self.classes]
        for clip, clip_id in enumerate(detections):
            name = f"clip {clip_id!r}"
            events = _check_events(name, "detections", detections[clip_id], class_index)
            values = [1.0] * len(events) if confidences is None else confidences.get(clip_id, ())
            if len(values) != len(events):
                raise ValueError(
                    f"{name} has {len(events)} detections, but {len(values)} confidences"
                )
            for (onset, offset, label), value in zip(events, values, strict=True):
                confidence = number(f"{name}: a confidence", value)
                self._rows[class_index[label]].append((confidence, clip, onset, offset))

    def slots(self, k: int) -> Slots:
        confidences, clips, *ends = np.array(sorted(self._rows[k])).reshape(-1, 4).T
        # Complex numbers sort by their real part first: here by clip, and then by time.
        edges, index = np.unique(np.concatenate(clips + 1j * np.array(ends)), return_inverse=True)
        scores = np.full(len(edges), -np.inf)
        # The rows are sorted by confidence, so the highest is written last.
        for confidence, start, stop in zip(confidences, *index.reshape(2, -1), strict=True):
            scores[start:stop] = confidence
        return Slots(scores, edges.imag.copy(), edges.real.astype(np.int64))


def require_same_clips(name: str, predictions: Mapping, truth: Mapping) -> None:
    """Raise unless both have the same clips, and at least one."""
    _require_mapping(name, predictions)
    _require_clips("truth", truth, name, predictions)
    _require_clips(name, predictions, "truth", truth)
    if not predictions:
        raise ValueError(f"{name} must hold at least one clip, got none")


def check_durations(durations: Durations, name: str, clips: Mapping) -> np.ndarray:
    """Return the duration of each of `clips`, which error messages call `name`."""
    _require_clips("durations", durations, name, clips)
    return np.array([positive(f"clip {i!r}: duration", durations[i]) for i in clips])


def _check_events(clip: str, name: str, events: Any, classes: Mapping[str, int]) -> list[Event]:
    if isinstance(events, str) or not isinstance(events, Iterable):
        raise TypeError(f"{clip}: {name} must be a sequence of events, got {events!r}")
    checked = []
    for event in events:
        if not isinstance(event, tuple | list) or len(event) != 3:
            raise TypeError(f"{clip}: an event must be (onset, offset, label), got {event!r}")
        onset = number(f"{clip}: an onset", event[0], low=0)
        offset = number(f"{clip}: an offset", event[1])
        if offset <= onset:
            raise ValueError(f"{clip}: an event must end after it starts, got {onset} to {offset}")
        if event[2] not in classes:
            raise ValueError(f"{clip}: label {event[2]!r} is not in classes {list(classes)}")
        checked.append(Event(onset, offset, event[2]))
    return checked


def _require_mapping(name: str, value: Any) -> None:
    if not isinstance(value, Mapping):
        raise TypeError(
            f"{name} must be a mapping with clip ids as keys, got {type(value).__name__}"
        )


def _require_clips(name: str, clips: Mapping, other_name: str, others: Mapping) -> None:
    """Raise unless `clips` has every key of `others`."""
    _require_mapping(name, clips)
    if missing := [clip_id for clip_id in others if clip_id not in clips]:
        raise ValueError(
            f"clip {missing[0]!r} is in {other_name} but not in {name} "
            f"({len(missing)} of {len(others)} clips are missing)"
        )

"""Reference events: checked, merged, and packed into arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sed_aug.arguments import number
from sed_aug.events import Event, merge_overlaps


class Spans(NamedTuple):
    """Disjoint spans of one class, ordered by clip index and then by time."""

    clips: np.ndarray
    onsets: np.ndarray
    offsets: np.ndarray


class Tracks(NamedTuple):
    """All events, ordered by clip, class and time. A track is one class's events in one clip."""

    onsets: np.ndarray
    offsets: np.ndarray
    seconds_before: np.ndarray  # the summed lengths of all earlier events
    event_bounds: np.ndarray  # track i has the events from event_bounds[i] to event_bounds[i + 1]
    track_bounds: np.ndarray  # likewise the tracks of each clip
    track_classes: np.ndarray


class PackedTruth:
    """The merged events of `clip_ids`, with clips and classes as indices."""

    def __init__(
        self, truth: Mapping[Any, Sequence[Event]], clip_ids: Sequence[Any], classes: Sequence[str]
    ) -> None:
        class_index = {name: k for k, name in enumerate(classes)}
        rows = sorted(
            (clip, class_index[label], onset, offset)
            for clip, clip_id in enumerate(clip_ids)
            for onset, offset, label in merge_overlaps(
                checked_events(f"clip {clip_id!r}", truth[clip_id], class_index)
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
        own = self._classes == k
        return Spans(self._clips[own], self.tracks.onsets[own], self.tracks.offsets[own])


def checked_events(
    name: str, events: Any, class_index: Mapping[str, int], role: str = "truth"
) -> list[Event]:
    if isinstance(events, str) or not isinstance(events, Iterable):
        raise TypeError(f"{name}: {role} must be a sequence of events, got {events!r}")
    checked = []
    for event in events:
        if not isinstance(event, tuple | list) or len(event) != 3:
            raise TypeError(f"{name}: an event must be (onset, offset, label), got {event!r}")
        onset = number(f"{name}: an onset", event[0], low=0)
        offset = number(f"{name}: an offset", event[1])
        if offset <= onset:
            raise ValueError(f"{name}: an event must end after it starts, got {onset} to {offset}")
        if event[2] not in class_index:
            raise ValueError(f"{name}: label {event[2]!r} is not in classes {list(class_index)}")
        checked.append(Event(onset, offset, event[2]))
    return checked

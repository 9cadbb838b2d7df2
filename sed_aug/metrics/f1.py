"""F1 of events and of fixed segments, at one threshold."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numba
import numpy as np

from sed_aug.arguments import number, positive
from sed_aug.metrics.corpus import TICKS_PER_SECOND, Corpus, Durations, Scorable, Scores, Truth
from sed_aug.metrics.truth import Spans

OFFSET_COLLAR_RATIO = 0.2


class Counts(NamedTuple):
    """One class's outcomes, in events or segments. A ratio of 0 to 0 reads as 0."""

    hits: int
    false_alarms: int
    misses: int

    @property
    def support(self) -> int:
        """How many the truth holds."""
        return self.hits + self.misses

    @property
    def precision(self) -> float:
        return self.hits / max(self.hits + self.false_alarms, 1)

    @property
    def recall(self) -> float:
        return self.hits / max(self.support, 1)

    @property
    def f1(self) -> float:
        return 2 * self.hits / max(2 * self.hits + self.false_alarms + self.misses, 1)


def event_f1(
    scores: Scores,
    truth: Truth,
    classes: Sequence[str],
    *,
    collar: float = 0.2,
    threshold: float = 0.5,
) -> float:
    """The mean of `event_f1_by_class` over the classes that occur in the truth."""
    return macro_f1(event_f1_by_class(scores, truth, classes, collar=collar, threshold=threshold))


def event_f1_by_class(
    scores: Scores,
    truth: Truth,
    classes: Sequence[str],
    *,
    collar: float = 0.2,
    threshold: float = 0.5,
) -> dict[str, Counts]:
    """Matches detections to events one to one.

    Onsets may differ by `collar` seconds, offsets by that or 20% of the event's length if larger.
    """
    return count_events(Corpus(scores, truth, classes), collar, threshold)


def segment_f1(
    scores: Scores,
    truth: Truth,
    classes: Sequence[str],
    *,
    segment: float = 1.0,
    threshold: float = 0.5,
    durations: Durations | None = None,
) -> float:
    """The mean of `segment_f1_by_class` over the classes that occur in the truth."""
    return macro_f1(count_segments(Corpus(scores, truth, classes, durations), segment, threshold))


def segment_f1_by_class(
    scores: Scores,
    truth: Truth,
    classes: Sequence[str],
    *,
    segment: float = 1.0,
    threshold: float = 0.5,
    durations: Durations | None = None,
) -> dict[str, Counts]:
    """Compares which segments, of `segment` seconds each, the detections and the events reach."""
    return count_segments(Corpus(scores, truth, classes, durations), segment, threshold)


def macro_f1(counts: Mapping[str, Counts]) -> float:
    return fmean([count.f1 for count in counts.values() if count.support] or [0.0])


def count_events(corpus: Scorable, collar: float, threshold: float) -> dict[str, Counts]:
    collar, threshold = number("collar", collar, low=0), number("threshold", threshold)
    counts = {}
    for k, name in enumerate(corpus.classes):
        found, events = corpus.detections(k, threshold), corpus.truth.spans(k)
        hits = _count_matches(found, events, collar)
        counts[name] = Counts(hits, len(found.clips) - hits, len(events.clips) - hits)
    return counts


def count_segments(corpus: Scorable, segment: float, threshold: float) -> dict[str, Counts]:
    segment, threshold = positive("segment", segment), number("threshold", threshold)
    sizes = np.ceil(corpus.durations / segment).astype(np.int64)
    firsts = np.cumsum(sizes) - sizes
    grid = _whole_ticks(np.arange(sizes.max() + 1) * segment)

    def reached(clips: np.ndarray, onsets: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        starts = np.minimum(np.searchsorted(grid, onsets, side="right") - 1, sizes[clips])
        stops = np.minimum(np.searchsorted(grid, offsets, side="left"), sizes[clips])
        opened = np.bincount(firsts[clips] + starts, minlength=sizes.sum() + 1)
        closed = np.bincount(firsts[clips] + stops, minlength=sizes.sum() + 1)
        return np.cumsum(opened - closed) > 0

    counts = {}
    for k, name in enumerate(corpus.classes):
        clips, onsets, offsets = corpus.detections(k, threshold)
        found = reached(clips, _whole_ticks(onsets), _whole_ticks(offsets))
        wanted = reached(*corpus.truth.spans(k))
        hits = int((found & wanted).sum())
        counts[name] = Counts(hits, int(found.sum()) - hits, int(wanted.sum()) - hits)
    return counts


def _whole_ticks(seconds: np.ndarray) -> np.ndarray:
    return np.rint(seconds * TICKS_PER_SECOND) / TICKS_PER_SECOND


@numba.njit(cache=True, nogil=True)
def _count_matches(found: Spans, events: Spans, collar: float) -> int:
    """The size of the largest one-to-one matching.

    Both sides are disjoint and in order, so two matches that cross can always be swapped.
    Giving each event the earliest detection that fits is therefore optimal.
    """
    hits = first = 0
    for e in range(len(events.clips)):
        clip, onset, offset = events.clips[e], events.onsets[e], events.offsets[e]
        offset_collar = max(collar, OFFSET_COLLAR_RATIO * (offset - onset))
        for d in range(first, len(found.clips)):
            late = found.onsets[d] - onset
            if found.clips[d] < clip or (found.clips[d] == clip and _exceeds(-late, collar)):
                first = d + 1
            elif found.clips[d] > clip or _exceeds(late, collar):
                break
            elif not _exceeds(abs(found.offsets[d] - offset), offset_collar):
                hits += 1
                first = d + 1
                break
    return hits


@numba.njit(cache=True, nogil=True)
def _exceeds(distance: float, collar: float) -> bool:
    return np.rint((distance - collar) * TICKS_PER_SECOND) > 0

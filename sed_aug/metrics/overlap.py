"""Precision and recall by overlap, at one threshold."""

from typing import NamedTuple

import numpy as np

from sed_aug.metrics.clip_scores import Threshold, check_thresholds
from sed_aug.metrics.packing import TICKS_PER_SECOND, PackedClips, Spans


class Overlaps(NamedTuple):
    """How many detections overlap a true event of their class, and the other way round.

    A rate whose denominator is 0 is given as 0. Very long detections overlap everything, so
    compare the two numbers of seconds too.

    Args:
        right: The detections that overlap a true event.
        detections: All detections.
        found: The true events that a detection overlaps.
        events: All true events.
        detected_seconds: The summed length of the detections.
        true_seconds: The summed length of the true events.

    Examples:
        >>> from sed_aug.events import Event
        >>> from sed_aug.metrics import report_detections
        >>> truth = {"a": [Event(0, 3, "dog"), Event(5, 6, "dog")]}
        >>> found = {"a": [Event(0, 1, "dog"), Event(2, 4, "dog")]}
        >>> overlaps = report_detections(found, truth, ["dog"], durations={"a": 10}).overlaps
        >>> overlaps.precision, overlaps.recall
        (1.0, 0.5)
    """

    right: int = 0
    detections: int = 0
    found: int = 0
    events: int = 0
    detected_seconds: float = 0.0
    true_seconds: float = 0.0

    @property
    def precision(self) -> float:
        """The fraction of the detections that are right."""
        return self.right / max(self.detections, 1)

    @property
    def recall(self) -> float:
        """The fraction of the true events that were found."""
        return self.found / max(self.events, 1)


def count_overlaps(packed: PackedClips, threshold: Threshold) -> dict[str, Overlaps]:
    thresholds = check_thresholds(threshold, len(packed.classes))
    counts = {}
    for k, name in enumerate(packed.classes):
        detections, events = packed.detect(k, thresholds[k]), packed.truth.spans(k)
        counts[name] = Overlaps(
            _count_overlapping(detections, events),
            len(detections.clips),
            _count_overlapping(events, detections),
            len(events.clips),
            float((detections.offsets - detections.onsets).sum()),
            float(packed.truth.class_seconds[k]),
        )
    return counts


def _count_overlapping(spans: Spans, others: Spans) -> int:
    """Count the `spans` before whose end more of `others` begin than have ended at their start."""
    # Complex numbers sort by their real part first: here by clip, and then by time.
    starts, ends = others.clips + 1j * np.array([others.onsets, others.offsets])
    margin = 0.5 / TICKS_PER_SECOND  # spans that only touch may differ by a rounding error
    begun = np.searchsorted(starts, spans.clips + 1j * (spans.offsets - margin))
    ended = np.searchsorted(ends, spans.clips + 1j * (spans.onsets + margin))
    return int((begun > ended).sum())

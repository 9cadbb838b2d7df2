"""The four standard metrics in one call: PSDS1, PSDS2, event F1 and segment F1."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sed_aug.metrics.clip_scores import ClipScores, Threshold
from sed_aug.metrics.f1 import Counts, count_events, count_segments, macro_f1
from sed_aug.metrics.overlap import Overlaps, count_overlaps
from sed_aug.metrics.packing import (
    Confidences,
    Durations,
    PackedClips,
    PackedDetections,
    PackedScores,
    Scores,
    Truth,
    check_durations,
)
from sed_aug.metrics.roc import PSDS1, PSDS2, combine_rocs, compute_class_rocs

METRIC_TITLES = {
    "psds1": "PSDS1",
    "psds2": "PSDS2",
    "event_f1": "event F1",
    "segment_f1": "segment F1",
}


class ClassReport(NamedTuple):
    """The results of one class, as `Report` describes them."""

    psds1: float | None
    psds2: float | None
    events: Counts
    segments: Counts
    overlaps: Overlaps


class Report(NamedTuple):
    """The four standard metrics, overall and for each class.

    Args:
        overall: The dictionary that `evaluate` returns.
        classes: The results of each class, by name. `psds1` and `psds2` are the areas under the
            class's own curves, or None if it has no true event. `events` and `segments` are the
            `Counts` of its two F1 scores, and `overlaps` has its precision and recall by overlap.

    Examples:
        >>> from sed_aug.events import Event
        >>> from sed_aug.metrics import report_detections
        >>> truth = {"a": [Event(0, 1, "dog"), Event(5, 6, "dog")]}
        >>> found = {"a": [Event(0, 1, "dog")]}
        >>> report = report_detections(found, truth, ["dog"], durations={"a": 10})
        >>> report.overall["psds1"], report.classes["dog"].events
        (0.5, Counts(hits=1, false_alarms=0, misses=1))
    """

    overall: dict[str, float]
    classes: dict[str, ClassReport]

    @property
    def overlaps(self) -> Overlaps:
        """The sum of the `Overlaps` of the classes that have a true event."""
        scored = [each.overlaps for each in self.classes.values() if each.overlaps.events]
        return Overlaps(*map(sum, zip(*scored, strict=True)))


def evaluate(
    scores: Scores,
    truth: Truth,
    classes: Sequence[str],
    *,
    collar: float = 0.2,
    threshold: Threshold = 0.5,
    durations: Durations | None = None,
) -> dict[str, float]:
    """Compute PSDS1, PSDS2, the event F1 and the segment F1 of frame scores.

    A class without any true event is left out of all four.

    Args:
        scores: The `ClipScores` of each clip, by clip id.
        truth: The true events of the same clips. A clip without events has an empty list.
        classes: The name of each row of the scores.
        collar: How many seconds an onset or offset may be off in the event F1.
        threshold: The F1 scores count a frame as detected if its score is above this.
            A list gives each class its own threshold.
        durations: The length of each clip in seconds. By default it is the clip's last edge.

    Returns:
        A dictionary with the keys `psds1`, `psds2`, `event_f1` and `segment_f1`. Each value is
            between 0 and 1.

    Raises:
        ValueError: If a clip is missing on one side, a label is not in `classes`, a score is NaN,
            a shape is wrong, or an event starts before 0 or has no length.

    Examples:
        >>> import numpy as np
        >>> from sed_aug.events import Event
        >>> from sed_aug.metrics import ClipScores, evaluate
        >>> scores = {"a": ClipScores(np.array([[0.9, 0.1, 0.4, 0.1]]), edges=np.arange(5))}
        >>> truth = {"a": [Event(0, 1, "dog"), Event(2, 3, "dog")]}
        >>> result = evaluate(scores, truth, ["dog"])
        >>> result["psds1"], round(result["event_f1"], 2)
        (1.0, 0.67)
    """
    return _make_report(PackedScores(scores, truth, classes, durations), collar, threshold).overall


def report_scores(
    scores: Scores,
    truth: Truth,
    classes: Sequence[str],
    *,
    collar: float = 0.2,
    threshold: Threshold = 0.5,
    durations: Durations | None = None,
) -> Report:
    """Compute the metrics of `evaluate`, overall and for each class.

    Args:
        scores: The `ClipScores` of each clip, by clip id.
        truth: The true events of the same clips. A clip without events has an empty list.
        classes: The name of each row of the scores.
        collar: How many seconds an onset or offset may be off in the event F1.
        threshold: The F1 scores count a frame as detected if its score is above this.
            A list gives each class its own threshold.
        durations: The length of each clip in seconds. By default it is the clip's last edge.

    Examples:
        >>> import numpy as np
        >>> from sed_aug.events import Event
        >>> from sed_aug.metrics import ClipScores, report_scores
        >>> scores = {"a": ClipScores(np.array([[0.9, 0.1, 0.4, 0.1]]), edges=np.arange(5))}
        >>> truth = {"a": [Event(0, 1, "dog"), Event(2, 3, "dog")]}
        >>> report_scores(scores, truth, ["dog"]).classes["dog"].events.recall
        0.5
    """
    return _make_report(PackedScores(scores, truth, classes, durations), collar, threshold)


def report_detections(
    detections: Truth,
    truth: Truth,
    classes: Sequence[str],
    *,
    durations: Durations,
    confidences: Confidences | None = None,
    collar: float = 0.2,
    threshold: Threshold | None = None,
) -> Report:
    """Compute the metrics of `evaluate` for lists of detected events, overall and for each class.

    Args:
        detections: The detected events of each clip, by clip id.
        truth: The true events of the same clips. A clip without events has an empty list.
        classes: The names of all classes.
        durations: The length of each clip in seconds.
        confidences: For each clip, one number for each detection. Every distinct confidence is one
            operating point of the PSDS. By default all are 1.
        collar: How many seconds an onset or offset may be off in the event F1.
        threshold: The F1 scores count the detections whose confidence is above this. By default
            they count all. A list gives each class its own threshold.

    Examples:
        >>> from sed_aug.events import Event
        >>> from sed_aug.metrics import report_detections
        >>> truth = {"a": [Event(0, 1, "dog"), Event(5, 6, "dog")]}
        >>> found = {"a": [Event(0, 1, "dog")]}
        >>> report_detections(found, truth, ["dog"], durations={"a": 10}).overall["psds1"]
        0.5
    """
    packed = PackedDetections(detections, truth, classes, durations, confidences)
    return _make_report(packed, collar, -sys.float_info.max if threshold is None else threshold)


def evaluate_constant(
    truth: Truth, classes: Sequence[str], *, durations: Durations, collar: float = 0.2
) -> dict[str, float]:
    """Compute `evaluate` for a detector that reports every class all the time.

    A model has learned something only where it scores better than this.

    Args:
        truth: The true events of each clip, by clip id.
        classes: The names of all classes.
        durations: The length of each clip in seconds.
        collar: How many seconds an onset or offset may be off in the event F1.

    Examples:
        >>> from sed_aug.events import Event
        >>> from sed_aug.metrics import evaluate_constant
        >>> evaluate_constant({"a": [Event(0, 6, "dog")]}, ["dog"], durations={"a": 10})
        {'psds1': 0.0, 'psds2': 1.0, 'event_f1': 0.0, 'segment_f1': 0.75}
    """
    ones = np.ones((len(classes), 1))
    scores = {
        clip: ClipScores(ones, np.array([0.0, seconds]))
        for clip, seconds in zip(truth, check_durations(durations, "truth", truth), strict=True)
    }
    return evaluate(scores, truth, classes, collar=collar)


def _make_report(packed: PackedClips, collar: float, threshold: Threshold) -> Report:
    events = count_events(packed, collar, threshold)
    segments = count_segments(packed, 1.0, threshold)
    overlaps = count_overlaps(packed, threshold)
    curves1, curves2 = compute_class_rocs(packed, PSDS1), compute_class_rocs(packed, PSDS2)
    overall = {
        "psds1": combine_rocs(curves1.values(), PSDS1).area,
        "psds2": combine_rocs(curves2.values(), PSDS2).area,
        "event_f1": macro_f1(events),
        "segment_f1": macro_f1(segments),
    }
    classes = {
        name: ClassReport(
            combine_rocs([curves1[name]], PSDS1).area if name in curves1 else None,
            combine_rocs([curves2[name]], PSDS2).area if name in curves2 else None,
            events[name],
            segments[name],
            overlaps[name],
        )
        for name in packed.classes
    }
    return Report(overall, classes)

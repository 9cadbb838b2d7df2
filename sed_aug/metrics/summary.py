"""The four standard figures in one call."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sed_aug.metrics.clip_scores import ClipScores
from sed_aug.metrics.corpus import Corpus, Durations, Scorable, Scores, Truth, checked_durations
from sed_aug.metrics.f1 import Counts, count_events, count_segments, macro_f1
from sed_aug.metrics.listed import Confidences, ListedDetections
from sed_aug.metrics.roc import PSDS1, PSDS2, class_rocs, joined_roc

METRIC_TITLES = {
    "psds1": "PSDS1",
    "psds2": "PSDS2",
    "event_f1": "event F1",
    "segment_f1": "segment F1",
}


class ClassReport(NamedTuple):
    """The areas under a class's own curves, None if it is not in the truth, and its outcomes."""

    psds1: float | None
    psds2: float | None
    events: Counts
    segments: Counts


class Report(NamedTuple):
    overall: dict[str, float]  # as from `evaluate`
    classes: dict[str, ClassReport]


def evaluate(
    scores: Scores,
    truth: Truth,
    classes: Sequence[str],
    *,
    collar: float = 0.2,
    threshold: float = 0.5,
    durations: Durations | None = None,
) -> dict[str, float]:
    """`psds1`, `psds2`, `event_f1` and `segment_f1`, each from 0 to 1.

    Args:
        scores: the `ClipScores` of each clip id.
        truth: the events of each clip id; an empty sequence for a clip with none.
        classes: the name of each row of the scores. Those with no event are left out.
        collar: the event F1's tolerance in seconds.
        threshold: both F1 figures detect the frames that score above this.
        durations: the seconds of each clip id, where that is not the clip's last edge.
    """
    return _report(Corpus(scores, truth, classes, durations), collar, threshold).overall


def report_scores(
    scores: Scores,
    truth: Truth,
    classes: Sequence[str],
    *,
    collar: float = 0.2,
    threshold: float = 0.5,
    durations: Durations | None = None,
) -> Report:
    """`evaluate`, with the figures of each class."""
    return _report(Corpus(scores, truth, classes, durations), collar, threshold)


def report_detections(
    detections: Truth,
    truth: Truth,
    classes: Sequence[str],
    *,
    durations: Durations,
    confidences: Confidences | None = None,
    collar: float = 0.2,
    threshold: float | None = None,
) -> Report:
    """The same for each clip's detected events, in place of its frame scores.

    Args:
        confidences: of each clip id, one for each detection; by default 1. PSDS has an operating
            point for each distinct one.
        threshold: both F1 figures count the detections whose confidence is above this, by
            default all of them.
    """
    listed = ListedDetections(detections, truth, classes, durations, confidences)
    return _report(listed, collar, -sys.float_info.max if threshold is None else threshold)


def evaluate_constant(
    truth: Truth, classes: Sequence[str], *, durations: Durations, collar: float = 0.2
) -> dict[str, float]:
    """`evaluate` of a detector that reports every class from the start to the end of every clip."""
    ones = np.ones((len(classes), 1))
    scores = {
        clip: ClipScores(ones, np.array([0.0, seconds]))
        for clip, seconds in zip(truth, checked_durations(durations, "truth", truth), strict=True)
    }
    return evaluate(scores, truth, classes, collar=collar)


def _report(corpus: Scorable, collar: float, threshold: float) -> Report:
    events = count_events(corpus, collar, threshold)
    segments = count_segments(corpus, 1.0, threshold)
    overall, own = {}, []
    for name, scenario in {"psds1": PSDS1, "psds2": PSDS2}.items():
        curves = class_rocs(corpus, scenario)
        overall[name] = joined_roc(curves.values(), scenario).area
        own.append({label: joined_roc([curve], scenario).area for label, curve in curves.items()})
    return Report(
        {**overall, "event_f1": macro_f1(events), "segment_f1": macro_f1(segments)},
        {
            label: ClassReport(own[0].get(label), own[1].get(label), events[label], segments[label])
            for label in corpus.classes
        },
    )

import numpy as np
import pytest

from sed_aug import metrics
from sed_aug.events import Event
from sed_aug.metrics import ClipScores, Counts, report_detections, report_scores
from tests.metrics.cases import random_case

HOUR = {"a": 3600.0}


def as_frames(events, confidences, classes):
    """The slow way: every class on all edges, each frame looked up by its middle."""
    edges = np.unique([0, 1, *(time for event in events for time in event[:2])])
    scores = np.full((len(classes), len(edges) - 1), -np.inf)
    for frame, middle in enumerate((edges[1:] + edges[:-1]) / 2):
        for (onset, offset, label), value in zip(events, confidences, strict=True):
            if onset < middle < offset:
                at = classes.index(label), frame
                scores[at] = max(scores[at], value)
    return ClipScores(scores, edges)


@pytest.mark.parametrize("seed", range(20))
def test_detections_score_as_the_frames_that_they_make(seed):
    scores, truth, classes, durations = random_case(seed)
    rng = np.random.default_rng(seed)
    found = {
        name: [e for level in (0.4, 0.6) for e in metrics.detect_events(clip, classes, level)]
        for name, clip in scores.items()
    }
    values = {name: rng.integers(0, 6, len(events)) / 5 for name, events in found.items()}
    frames = {name: as_frames(found[name], values[name], classes) for name in found}
    options = {"durations": {name: 50 * each for name, each in durations.items()}, "threshold": 0.3}
    assert report_detections(found, truth, classes, confidences=values, **options) == report_scores(
        frames, truth, classes, **options
    )


def test_hard_detections_are_one_operating_point():
    truth = {"a": [Event(0, 1, "dog"), Event(5, 6, "dog"), Event(9, 10, "cat")]}
    found = {"a": [Event(0, 1, "dog"), *(Event(t, t + 1, "dog") for t in range(20, 70, 2))]}
    report = report_detections(found, truth, ["dog", "cat", "owl"], durations=HOUR)
    # Half of the dogs from 25 false positives an hour on.
    assert report.classes["dog"][:4] == (0.375, 0.375, Counts(1, 25, 1), Counts(1, 25, 1))
    assert report.classes["cat"][:4] == (0, 0, Counts(0, 0, 1), Counts(0, 0, 1))
    assert report.classes["owl"][:4] == (None, None, Counts(0, 0, 0), Counts(0, 0, 0))


def test_confidences_rank_the_detections_and_all_count_for_f1_by_default():
    case = {"a": [Event(0, 1, "dog"), Event(4, 5, "dog")]}, {"a": [Event(0, 1, "dog")]}, ["dog"]

    def overall(*values, **options):
        return report_detections(
            *case, durations=HOUR, confidences={"a": values}, **options
        ).overall

    assert overall(0.4, 0.0)["psds1"] == 1
    assert overall(0.0, 0.4)["psds1"] == pytest.approx(0.99)
    assert overall(0.4, 0.0)["event_f1"] == 2 / 3
    assert overall(0.4, 0.0, threshold=0.1)["event_f1"] == 1
    with pytest.raises(ValueError, match="clip 'a' has 2 detections, but 1 confidences"):
        overall(0.4)
    with pytest.raises(ValueError, match="confidence must be finite"):
        overall(0.4, np.nan)

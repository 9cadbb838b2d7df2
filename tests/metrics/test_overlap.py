import pytest

from sed_aug.events import Event
from sed_aug.metrics import Overlaps, detect_events, report_detections, report_scores
from tests.metrics import brute_force
from tests.metrics.cases import random_case


@pytest.mark.parametrize("seed", range(30))
def test_agrees_with_comparing_every_pair(seed):
    scores, truth, classes, durations = random_case(seed)
    found = {name: detect_events(clip, classes) for name, clip in scores.items()}
    expected = [brute_force.overlap_counts(scores, truth, *each) for each in enumerate(classes)]
    for report in (
        report_scores(scores, truth, classes),
        report_detections(found, truth, classes, durations=durations),
    ):
        for label, counts in zip(classes, expected, strict=True):
            assert report.classes[label].overlaps == pytest.approx(counts)
        assert report.overlaps == pytest.approx(sum(expected))


def test_touching_and_other_clips_or_classes_do_not_count():
    truth = {"a": [Event(0.1 + 0.2, 1, "dog"), Event(5, 6, "dog")], "b": []}
    found = {
        "a": [Event(0, 0.3, "dog"), Event(1, 2, "dog"), Event(5, 6, "cat")],
        "b": [Event(5, 6, "dog")],
    }
    report = report_detections(found, truth, ["dog", "cat"], durations={"a": 9, "b": 9})
    assert report.classes["cat"].overlaps == Overlaps(0, 1, 0, 0, 1, 0)
    assert report.overlaps[:4] == (0, 3, 0, 2)  # like every overall figure, without the cat


def test_no_true_event_gives_zeros():
    overlaps = report_detections({"a": []}, {"a": []}, ["dog"], durations={"a": 1}).overlaps
    assert (overlaps.precision, overlaps.recall) == (0, 0)

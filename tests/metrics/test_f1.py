import numpy as np
import pytest

from sed_aug.events import Event
from sed_aug.metrics import (
    Counts,
    event_f1,
    event_f1_by_class,
    segment_f1,
    segment_f1_by_class,
)
from tests.metrics import brute_force
from tests.metrics.cases import clip, random_case


def detecting(*spans):
    """Ten seconds in frames of 0.1 s, with these spans detected."""
    row = np.zeros(100)
    for onset, offset in spans:
        row[round(onset * 10) : round(offset * 10)] = 1
    return {"a": clip(row, hop=0.1)}


def dogs(*spans):
    return {"a": [Event(*span, "dog") for span in spans]}


def test_ratios():
    counts = Counts(hits=3, false_alarms=1, misses=2)
    assert (counts.support, counts.precision, counts.recall) == (5, 0.75, 0.6)
    assert counts.f1 == pytest.approx(2 / 3)
    nothing = Counts(0, 0, 0)
    assert (nothing.precision, nothing.recall, nothing.f1) == (0, 0, 0)


@pytest.mark.parametrize(
    ("found", "event", "expected"),
    [
        ((1.2, 1.7), (1.0, 1.5), 1),
        ((0.8, 1.3), (1.0, 1.5), 1),
        ((1.3, 1.5), (1.0, 1.5), 0),
        ((0.7, 1.5), (1.0, 1.5), 0),
        ((1.0, 1.8), (1.0, 1.5), 0),
        ((1.0, 7.0), (1.0, 6.0), 1),
        ((1.0, 5.0), (1.0, 6.0), 1),
        ((1.0, 7.1), (1.0, 6.0), 0),
        ((1.3, 6.0), (1.0, 6.0), 0),
    ],
)
def test_collars(found, event, expected):
    assert event_f1(detecting(found), dogs(event), ["dog"]) == expected


def test_the_collar_can_be_set():
    assert event_f1(detecting((1.5, 2.0)), dogs((1.0, 1.5)), ["dog"], collar=0.5) == 1


def test_matches_are_one_to_one():
    one, two = [(1.0, 1.3)], [(1.0, 1.1), (1.2, 1.3)]
    assert event_f1_by_class(detecting(*two), dogs(*one), ["dog"]) == {"dog": Counts(1, 1, 0)}
    assert event_f1_by_class(detecting(*one), dogs(*two), ["dog"]) == {"dog": Counts(1, 0, 1)}


def test_the_most_matches_count_rather_than_the_closest():
    found, events = detecting((0.8, 0.9), (1.0, 1.1)), dogs((1.0, 1.1), (1.2, 1.3))
    assert event_f1(found, events, ["dog"]) == 1


def test_overlapping_events_are_one_event():
    assert event_f1(detecting((1, 4)), dogs((1, 2.5), (2, 3), (3, 4)), ["dog"]) == 1


@pytest.mark.parametrize("metric", [event_f1, segment_f1])
def test_a_score_must_be_above_the_threshold(metric):
    scores = {"a": clip([0.5])}
    assert metric(scores, dogs((0, 1)), ["dog"]) == 0
    assert metric(scores, dogs((0, 1)), ["dog"], threshold=0.49) == 1


@pytest.mark.parametrize("metric", [event_f1, segment_f1])
def test_classes_weigh_the_same_however_many_events_they_have(metric):
    scores = {"a": clip([1, 0, 1, 0, 1], [0, 0, 0, 0, 0])}
    truth = {"a": [*dogs((0, 1), (2, 3), (4, 5))["a"], Event(0, 1, "cat")]}
    assert metric(scores, truth, ["dog", "cat"]) == 0.5


def test_a_span_reaches_the_segments_it_overlaps_but_not_those_it_touches():
    case = detecting((0.9, 3.0)), dogs((2.0, 4.1)), ["dog"]
    assert segment_f1_by_class(*case) == {"dog": Counts(1, 2, 2)}
    assert segment_f1_by_class(*case, segment=2) == {"dog": Counts(1, 1, 1)}


@pytest.mark.parametrize(
    ("durations", "expected"),
    [(None, Counts(1, 0, 1)), ({"a": 11.5}, Counts(1, 0, 3)), ({"a": 9}, Counts(0, 0, 1))],
)
def test_segments_end_with_the_clip(durations, expected):
    counts = segment_f1_by_class(detecting((9, 10)), dogs((8, 20)), ["dog"], durations=durations)
    assert counts == {"dog": expected}


@pytest.mark.parametrize("seed", range(40))
def test_agrees_with_trying_every_matching_and_segment(seed):
    scores, truth, classes, _ = random_case(seed)
    collar = [0.2, 1.0][seed % 2]
    events = event_f1_by_class(scores, truth, classes, collar=collar)
    segments = segment_f1_by_class(scores, truth, classes)
    for k, label in enumerate(classes):
        assert events[label] == brute_force.event_counts(scores, truth, k, label, collar)
        assert segments[label] == brute_force.segment_counts(scores, truth, k, label)

import tracemalloc

import numpy as np
import pytest

from sed_aug.events import Event
from sed_aug.metrics import ClipScores, psd_roc, psds, psds1, psds2
from tests.metrics import brute_force
from tests.metrics.cases import SCENARIOS, clip, random_case

HOUR = {"a": 3600}


def test_the_curve_steps_up_as_false_alarms_are_allowed():
    # From the top: a hit, two false alarms, the second hit.
    scores = {"a": clip([0.9, 0, 0.8, 0, 0.7, 0, 0.6, 0])}
    truth = {"a": [Event(0, 1, "dog"), Event(6, 7, "dog")]}

    curve = psd_roc(scores, truth, ["dog"], dtc=0.7, gtc=0.7, durations=HOUR)

    assert curve.efpr == pytest.approx([0, 2, 100])
    assert curve.tpr == pytest.approx([0.5, 1, 1])
    assert curve.area == pytest.approx(0.99)
    assert psds1(scores, truth, ["dog"], durations=HOUR) == pytest.approx(0.99)
    # In 8 s, one false alarm is already 450 an hour.
    assert psds1(scores, truth, ["dog"]) == pytest.approx(0.5)


@pytest.mark.parametrize(("gap", "expected"), [(1e-12, 1.0), (0.0, 0.99)])
def test_every_threshold_counts_and_equal_scores_cannot_be_split(gap, expected):
    scores, truth = {"a": clip([0.5 + gap, 0, 0.5])}, {"a": [Event(0, 1, "dog")]}
    assert psds1(scores, truth, ["dog"], durations=HOUR) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("frames", "event", "expected"),
    [(7, (0, 1), 1), (6, (0, 1), 0), (10, (0.3, 1), 1), (10, (0.301, 1), 0)],
)
def test_landing_on_a_tolerance_meets_it(frames, event, expected):
    scores = {"a": clip([1] * frames + [0] * 30, hop=0.1)}
    assert psds1(scores, {"a": [Event(*event, "dog")]}, ["dog"]) == expected


def test_detections_add_up_to_cover_an_event():
    scores = {"a": clip([1, 1, 1, 1, 0, 0, 0, 1, 1, 1] + [0] * 10)}
    assert psds1(scores, {"a": [Event(0, 10, "dog")]}, ["dog"]) == 1


def test_events_add_up_to_accept_a_detection():
    truth = {"a": [Event(0, 2, "dog"), Event(3, 6, "dog"), Event(8, 10, "dog")]}
    assert psds1({"a": clip([1] * 10)}, truth, ["dog"]) == 1


def test_detections_do_not_run_on_into_the_next_clip():
    scores = {"a": clip([0, 0, 1]), "b": clip([1, 0, 0])}
    truth = {"a": [Event(2, 3, "dog")], "b": []}
    assert psds1(scores, truth, ["dog"], durations={"a": 1800, "b": 1800}) == pytest.approx(0.99)


def test_a_cross_trigger_costs_by_the_length_of_the_class_it_falls_on():
    # The dog is found only after one false alarm on 100 s of cat: 1 + 0.5 * 36 an hour.
    scores = {"a": clip([0.5, 0, 0.9] + [0] * 33, [0, 0, 1] + [0] * 33, hop=100)}
    truth = {"a": [Event(0, 100, "dog"), Event(200, 300, "cat")]}
    assert psds2(scores, truth, ["dog", "cat"]) == pytest.approx(0.81)


@pytest.mark.parametrize(("alpha_st", "expected"), [(0, 0.75), (1, 0.5), (4, 0)])
def test_uneven_classes_are_penalised(alpha_st, expected):
    scores = {"a": clip([1, 0, 0, 0], [1, 0, 0, 0])}
    truth = {"a": [Event(0, 1, "dog"), Event(0, 1, "cat"), Event(2, 3, "cat")]}
    result = psds(scores, truth, ["dog", "cat"], dtc=0.7, gtc=0.7, alpha_st=alpha_st)
    assert result == pytest.approx(expected)


def test_only_the_order_of_scores_matters():
    scores, truth, classes, durations = random_case(9)
    logits = {name: ClipScores(20 * rows - 15, edges) for name, (rows, edges) in scores.items()}
    expected = psds2(scores, truth, classes, durations=durations)
    assert psds2(logits, truth, classes, durations=durations) == expected > 0


def test_minus_infinity_is_never_detected():
    truth = {"a": [Event(0, 2, "dog")]}
    assert psds1({"a": clip([np.inf, -1e30])}, truth, ["dog"]) == 1
    assert psds1({"a": clip([np.inf, -np.inf])}, truth, ["dog"]) == 0
    assert psds1({"a": clip([-np.inf, -np.inf])}, truth, ["dog"]) == 0


def test_memory_does_not_grow_with_frames_times_events():
    # Rising scores nest 100,000 detections, which span 5,000 events on average.
    frames = 100_000
    scores = {"a": clip(np.arange(frames), hop=0.01)}
    truth = {"a": [Event(i / 10, i / 10 + 0.05, "dog") for i in range(frames // 10)]}
    psds2({"a": clip([1])}, {"a": [Event(0, 1, "dog")]}, ["dog"])  # compiles

    tracemalloc.start()
    try:
        result = psds2(scores, truth, ["dog"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert result == 1
    assert peak < 500 * frames


@pytest.mark.parametrize("seed", range(40))
def test_agrees_with_trying_each_threshold(seed):
    *case, durations = random_case(seed, max_frames=30)
    scenario = SCENARIOS[seed // 2 % len(SCENARIOS)]
    expected = brute_force.psds(*case, durations, **scenario)
    assert psds(*case, **scenario, durations=durations) == pytest.approx(expected, abs=1e-9)


def test_a_low_threshold_counts_again_once_its_false_alarms_have_joined():
    scores = {"a": clip([0.9, 0.3, 0.9, 0.3, 0.9, 0, 0.2] + [0] * 5)}
    truth = {"a": [Event(6, 7, "dog")]}
    assert psds(scores, truth, ["dog"], dtc=0.7, gtc=0.7, max_efpr=2, durations=HOUR) == 0.5

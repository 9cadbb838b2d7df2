import numpy as np
import pytest
import torch

from sed_aug import metrics
from sed_aug.events import Event
from sed_aug.metrics import ClipScores, Counts, evaluate
from tests.metrics.cases import clip, random_case

KEYS = ["psds1", "psds2", "event_f1", "segment_f1"]
ROWS = np.array([[1.0, 0, 0], [0, 0, 1]])
EDGES = np.arange(4.0)
PERFECT = {
    "scores": {"a": ClipScores(ROWS, EDGES)},
    "truth": {"a": [Event(0, 1, "dog"), Event(2, 3, "cat")]},
    "classes": ["dog", "cat"],
}


def test_gives_the_separate_figures_as_plain_floats():
    *case, durations = random_case(9)
    result = evaluate(*case, collar=0.3, threshold=0.4, durations=durations)
    assert result == {
        "psds1": metrics.psds1(*case, durations=durations),
        "psds2": metrics.psds2(*case, durations=durations),
        "event_f1": metrics.event_f1(*case, collar=0.3, threshold=0.4),
        "segment_f1": metrics.segment_f1(*case, threshold=0.4, durations=durations),
    }
    assert all(type(value) is float and 0 < value < 1 for value in result.values())


@pytest.mark.parametrize(
    "rows",
    [ROWS, ROWS.astype(np.float16), ROWS > 0, ROWS.tolist(), ROWS.T.copy().T, torch.tensor(ROWS)],
    ids=["float64", "float16", "bool", "list", "transposed", "tensor"],
)
def test_a_perfect_detector_scores_one(rows):
    scores = {"a": ClipScores(rows, [0, 1, 2, 3])}
    assert evaluate(**PERFECT | {"scores": scores}) == dict.fromkeys(KEYS, 1)


def test_the_order_of_clips_and_events_does_not_matter():
    scores, truth, classes, durations = random_case(9)
    backwards = {name: truth[name][::-1] for name in reversed(truth)}
    expected = evaluate(scores, truth, classes, durations=durations)
    assert evaluate(scores, backwards, classes, durations=durations) == expected


def test_a_class_with_no_event_is_left_out():
    scores, truth, classes, durations = random_case(9)
    wider = {
        name: ClipScores(np.vstack([rows[:1], rows]), edges)
        for name, (rows, edges) in scores.items()
    }
    expected = evaluate(scores, truth, classes, durations=durations)
    assert evaluate(wider, truth, ["owl", *classes], durations=durations) == pytest.approx(expected)


def test_a_truth_with_no_event_scores_zero_but_still_lists_false_alarms():
    case = PERFECT | {"truth": {"a": []}}
    assert evaluate(**case) == dict.fromkeys(KEYS, 0)
    assert metrics.event_f1_by_class(**case) == {"dog": Counts(0, 1, 0), "cat": Counts(0, 1, 0)}


def test_durations_may_list_other_clips():
    scores, truth = {"a": clip([0.5, 0, 0.9])}, {"a": [Event(0, 1, "dog")]}
    result = evaluate(scores, truth, ["dog"], durations={"a": 3600, "b": 3600})
    assert result["psds1"] == pytest.approx(0.99)


def scored(rows=ROWS, edges=EDGES):
    return {"scores": {"a": ClipScores(rows, edges)}}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"truth": {}}, ValueError, "clip 'a' is in scores but not in truth"),
        ({"truth": {"a": [], "b": []}}, ValueError, "clip 'b' is in truth but not in scores"),
        ({"scores": {}, "truth": {}}, ValueError, "at least one clip"),
        ({"scores": [ROWS]}, TypeError, "scores must be a mapping.*list"),
        ({"truth": [[]]}, TypeError, "truth must be a mapping.*list"),
        ({"scores": {"a": ROWS}}, TypeError, "clip 'a' must be a ClipScores, got ndarray"),
        (scored(ROWS.T), ValueError, r"clip 'a'.*2 classes, got shape \(3, 2\)"),
        (scored(ROWS[None]), ValueError, r"clip 'a'.*got \(1, 2, 3\)"),
        (scored(ROWS[:, :0], [0]), ValueError, r"clip 'a'.*got \(2, 0\)"),
        (scored(ROWS + 0j), TypeError, "clip 'a'.*real numbers, got dtype complex128"),
        (scored(torch.ones(2, 3, requires_grad=True)), TypeError, "clip 'a'.*numpy array"),
        (scored([[0, 0, 0], [0, 0, np.nan]]), ValueError, "clip 'a'.*NaN in row 1, frame 2"),
        (scored(edges=[0, 1, 2]), ValueError, r"clip 'a'.*\(4,\) for 3 frames, got \(3,\)"),
        (scored(edges=[0, 1, 1, 2]), ValueError, "clip 'a'.*increase, got 1.0 then 1.0"),
        (scored(edges=[0, 1, np.nan, 3]), ValueError, "clip 'a'.*increase, got 1.0 then nan"),
        (scored(edges=[-1, 1, 2, 3]), ValueError, "clip 'a'.*at least 0, got -1.0 to 3.0"),
        (scored(edges=[0, 1, 2, np.inf]), ValueError, "clip 'a'.*finite.*got 0.0 to inf"),
        ({"truth": {"a": None}}, TypeError, "clip 'a'.*sequence of events, got None"),
        ({"truth": {"a": Event(0, 1, "dog")}}, TypeError, r"clip 'a'.*\(onset, offset, label\)"),
        ({"truth": {"a": [Event(0, 1, "owl")]}}, ValueError, "clip 'a'.*'owl'.*'dog', 'cat'"),
        ({"truth": {"a": [Event(2, 1, "dog")]}}, ValueError, "clip 'a'.*got 2.0 to 1.0"),
        ({"truth": {"a": [Event(1, 1, "dog")]}}, ValueError, "clip 'a'.*got 1.0 to 1.0"),
        ({"truth": {"a": [Event(-1, 1, "dog")]}}, ValueError, "clip 'a'.*at least 0, got -1"),
        ({"truth": {"a": [Event(0, np.nan, "dog")]}}, ValueError, "clip 'a'.*finite, got nan"),
        ({"classes": "dc"}, TypeError, "sequence of names, got 'dc'"),
        ({"classes": {"dog", "cat"}}, TypeError, "sequence of names"),
        ({"classes": []}, ValueError, "at least one name"),
        ({"classes": ["dog", "dog"]}, ValueError, "distinct.*'dog'"),
        ({"durations": {"b": 3}}, ValueError, "clip 'a' is in scores but not in durations"),
        ({"durations": {"a": 0}}, ValueError, "clip 'a': duration must be above 0, got 0"),
        ({"collar": -1}, ValueError, "collar must be at least 0, got -1"),
        ({"threshold": np.nan}, ValueError, "threshold must be finite, got nan"),
    ],
)
def test_wrong_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        evaluate(**PERFECT | change)


@pytest.mark.parametrize("metric", [metrics.psds, metrics.psd_roc])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dtc": 0}, "dtc must be above 0, got 0"),
        ({"gtc": 70}, "gtc must be at most 1, got 70"),
        ({"cttc": 2}, "cttc must be at most 1, got 2"),
        ({"alpha_ct": 0.5}, "alpha_ct=0.5 needs a cross-trigger tolerance"),
        ({"alpha_st": -1}, "alpha_st must be at least 0, got -1"),
        ({"max_efpr": 0}, "max_efpr must be above 0, got 0"),
    ],
)
def test_wrong_psds_settings_are_named(metric, change, message):
    with pytest.raises(ValueError, match=message):
        metric(**PERFECT, **{"dtc": 0.5, "gtc": 0.5} | change)

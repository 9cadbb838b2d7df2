import numpy as np
import pytest

pytest.importorskip("scipy")

from sed_aug.events import Event
from sed_aug.metrics import ClipScores, detect_events, median_filter, merge_overlaps


def test_detected_events_follow_the_edges_and_are_ordered_by_onset():
    scores = np.array([[0.1, 0.5, 0.9, 0.6], [0.7, 0.2, 0.2, 0.8], [0, 0, 0, 0]])
    events = detect_events(ClipScores(scores, np.array([0, 0.5, 1, 3, 4])), ["dog", "cat", "bell"])
    assert events == [Event(0, 0.5, "cat"), Event(1, 4, "dog"), Event(3, 4, "cat")]


def test_the_threshold_is_not_rounded_to_the_precision_of_the_scores():
    clip = ClipScores(np.array([[0.5]], dtype=np.float16), np.array([0, 1]))
    assert detect_events(clip, ["dog"], 0.49999) == [Event(0, 1, "dog")]


def test_the_median_removes_blips_and_keeps_events_at_the_ends():
    scores = np.array([[1, 1, 0, 0, 1, 0, 0, 1, 1, 0, 1, 1]], dtype=np.float32)
    assert median_filter(scores, 3).tolist() == [[1, 1, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1]]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64, bool])
@pytest.mark.parametrize(("length", "frames"), [(30, 1), (30, 7), (4, 7), (1, 5), (2, 21), (3, 39)])
def test_the_median_is_that_of_each_mirrored_window(length, frames, dtype):
    scores = np.random.default_rng(0).uniform(-2, 4, (length, 3)).clip(min=0).astype(dtype).T
    if scores.dtype.kind == "f":
        scores[scores == 0] = -np.inf
    expected = np.empty_like(scores)
    for row, frame in np.ndindex(scores.shape):
        there_and_back = [*scores[row], *scores[row, ::-1]]
        window = range(frame - frames // 2, frame + frames // 2 + 1)
        expected[row, frame] = sorted(there_and_back[t % (2 * length)] for t in window)[frames // 2]
    filtered = median_filter(scores, frames)
    np.testing.assert_array_equal(filtered, expected, strict=True)
    assert not np.shares_memory(filtered, scores)


@pytest.mark.parametrize(
    ("scores", "frames", "error", "message"),
    [
        (np.zeros((2, 5)), 4, ValueError, "frames must be odd, got 4"),
        (np.zeros((2, 5)), -1, ValueError, "frames must be at least 1, got -1"),
        (np.zeros((2, 5)), 0.45, TypeError, "frames must be a whole number, got 0.45"),
        (np.zeros(5), 3, ValueError, r"\(classes, frames\), got \(5,\)"),
        (np.array([[0, np.nan, 0]]), 3, ValueError, "NaN in row 0, frame 1"),
    ],
)
def test_the_median_refuses_wrong_input(scores, frames, error, message):
    with pytest.raises(error, match=message):
        median_filter(scores, frames)


def test_merging_joins_overlapping_nested_and_touching_events_of_one_class():
    events = [
        Event(4, 5, "dog"),
        Event(0, 3, "dog"),
        Event(1, 2, "dog"),
        Event(1, 6, "cat"),
        Event(2.5, 4, "dog"),
        Event(5.1, 6, "dog"),
    ]
    assert merge_overlaps(events) == [Event(0, 5, "dog"), Event(1, 6, "cat"), Event(5.1, 6, "dog")]
    assert merge_overlaps([]) == []

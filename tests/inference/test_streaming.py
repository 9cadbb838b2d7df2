import threading
from itertools import count, pairwise

import numpy as np
import pytest
import torch

pytest.importorskip("pandas")

from sed_aug.inference import streaming
from sed_aug.metrics import ClipScores, detect_events
from sed_aug.metrics.event_boxes import BoxSettings
from sed_aug.metrics.postprocessing import ClassSettings, apply_boxes


def cuts(rng, size):
    return np.unique(rng.integers(1, size, rng.integers(0, 12))) if size > 1 else []


@pytest.mark.parametrize("seed", range(40))
def test_the_median_of_pieces_is_that_of_the_whole(seed):
    ndimage, rng = pytest.importorskip("scipy.ndimage"), np.random.default_rng(seed)
    widths = rng.choice([1, 3, 7, 15], 2).tolist()
    scores = rng.random((2, rng.integers(max(widths), 60)))
    pieces = np.split(scores, cuts(rng, scores.shape[1]), axis=1)
    filtered = np.hstack(list(streaming.median_filter_pieces(pieces, widths)))
    np.testing.assert_array_equal(filtered, list(map(ndimage.median_filter, scores, widths)))


@pytest.mark.parametrize("seed", range(20))
def test_events_across_pieces_come_out_whole(seed):
    rng = np.random.default_rng(seed)
    scores, edges = rng.random((3, 50)), np.arange(51) * 0.064
    bounds = [0, *cuts(rng, 50), 50]
    pieces = [
        ClipScores(scores[:, start:stop], edges[start : stop + 1])
        for start, stop in pairwise(bounds)
    ]
    boxes = [None, BoxSettings(2, merge_difference=0.5), BoxSettings(12, 0.0, 4.0, True)]
    thresholds = [0.15, 0.6, 0.5]
    settings = dict(zip("abc", map(ClassSettings, [1] * 3, thresholds, boxes), strict=True))
    whole = apply_boxes(ClipScores(scores, edges), boxes)
    found = streaming.detect_events_in_pieces(pieces, settings)
    assert [each[:3] for each in found] == detect_events(whole, [*"abc"], thresholds)
    for onset, offset, label, confidence in found:
        is_inside = (onset <= edges[:-1]) & (edges[:-1] < offset)
        assert confidence == whole.scores["abc".index(label), is_inside].max()


@pytest.mark.parametrize("seed", range(20))
def test_scores_with_other_frames_are_averaged_over_time(seed):
    rng = np.random.default_rng(seed)
    ours, theirs = rng.integers(1, 8, 2)  # the lengths of their frames
    first = rng.random((2, 40))
    other = rng.random((2, 40 * ours // theirs + rng.integers(-1, 2)))
    in_pieces = [iter(np.split(each, cuts(rng, each.shape[1]), axis=1)) for each in (first, other)]
    pieces = streaming.average_pieces(in_pieces[0], [(in_pieces[1], ours / theirs)])
    moments = other.repeat(theirs, axis=1).take(range(40 * ours), axis=1, mode="clip")
    expected = (first + moments.reshape(2, 40, ours).mean(axis=2)) / 2
    np.testing.assert_allclose(np.hstack(list(pieces)), expected, atol=1e-6)


@pytest.mark.parametrize("size", [1, 2, 5, 8])
@pytest.mark.parametrize("length", [1, 5, 8, 9, 12, 13, 40])
def test_windows_joined_again_are_the_signal(size, length):
    signal, hop = torch.arange(length).float(), -(-size // 2)
    windows = [each[None].numpy() for each in streaming.cut_windows(signal.split(3), size, hop)]
    assert all(each.shape[1] == size for each in windows[:-1])
    np.testing.assert_array_equal(
        np.hstack(list(streaming.cross_fade(windows, size, hop)))[0], signal
    )


def test_reading_ahead_keeps_the_order_and_the_place_of_an_error():
    def read():
        yield from range(5)
        raise ValueError("damaged")

    found = []
    with pytest.raises(ValueError, match="damaged"):
        found.extend(streaming.read_ahead(read()))
    assert found == [0, 1, 2, 3, 4]


def test_reading_ahead_makes_one_item_more_and_leaves_no_thread():
    threads, source = threading.active_count(), count()
    items = streaming.read_ahead(source)
    assert [next(items), next(items)] == [0, 1]
    items.close()
    assert (next(source), threading.active_count()) == (3, threads)

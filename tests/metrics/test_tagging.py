"""The metrics of clip labels agree with scikit-learn, and ties do not flatter them."""

import itertools
import json

import numpy as np
import pytest

from sed_aug.metrics import evaluate_tags, report_tags


def draw_case(seed):
    """Scores with many ties or none, clips with no or several tags, and classes on no clip."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 30), rng.integers(1, 5)
    tagged = rng.random(shape) < rng.choice([0, 0.3, 0.6, 1], shape[1], p=[0.1, 0.5, 0.3, 0.1])
    tagged[:2, 0] = True, False
    levels = rng.choice([1, 3, 10**6])
    return rng.integers(levels, size=shape) / levels, tagged


def report(scores, tagged):
    classes = np.array(list("abcd"[: scores.shape[1]]))
    truth = {clip: classes[row].tolist() for clip, row in reversed(list(enumerate(tagged)))}
    return report_tags(dict(enumerate(scores)), truth, classes.tolist())


def test_map_and_auroc_agree_with_scikit_learn():
    oracle = pytest.importorskip("sklearn.metrics")
    for seed in range(40):
        scores, tagged = draw_case(seed)
        columns = list(zip(tagged.T, scores.T, strict=True))
        precisions = [oracle.average_precision_score(t, s) if t.any() else None for t, s in columns]
        areas = [oracle.roc_auc_score(t, s) if t.std() else None for t, s in columns]
        overall, classes = report(scores, tagged)
        assert [each.average_precision for each in classes.values()] == pytest.approx(precisions)
        assert [each.auroc for each in classes.values()] == pytest.approx(areas)
        for key, values in ("map", precisions), ("auroc", areas):
            assert overall[key] == pytest.approx(np.mean([v for v in values if v is not None]))


def test_accuracy_agrees_with_scikit_learn_on_one_tag_for_each_clip():
    oracle = pytest.importorskip("sklearn.metrics")
    rng = np.random.default_rng(0)
    scores, labels = rng.random((60, 4)), rng.integers(4, size=60)
    overall, classes = report(scores, np.eye(4, dtype=bool)[labels])
    assert overall["accuracy"] == pytest.approx(oracle.accuracy_score(labels, scores.argmax(1)))
    recalls = oracle.recall_score(labels, scores.argmax(1), average=None)
    assert [each.accuracy for each in classes.values()] == pytest.approx(recalls)


def test_accuracy_is_the_mean_over_all_ways_to_break_ties():
    for seed in range(40):
        scores, tagged = draw_case(seed)
        right = [
            tags[max(order, key=row.__getitem__)]
            for order in itertools.permutations(range(scores.shape[1]))
            for row, tags in zip(scores, tagged, strict=True)
            if tags.any()
        ]
        assert report(scores, tagged).overall["accuracy"] == pytest.approx(np.mean(right))


def test_equal_scores_get_the_level_of_chance():
    truth = {1: ["a"], 2: ["a"], 3: ["b"], 4: []}
    scores = dict.fromkeys(truth, (0.7, 0.7))
    assert evaluate_tags(scores, truth, ["a", "b"]) == {"map": 0.375, "auroc": 0.5, "accuracy": 0.5}


@pytest.mark.parametrize(("tags", "level"), [([], 0.0), (["a"], 1.0)])
def test_nothing_to_tell_apart_gives_no_nan(tags, level):
    result = report_tags({1: [0.2], 2: [0.9]}, {1: tags, 2: tags}, ["a"])
    assert result.overall == {"map": level, "auroc": 0.5, "accuracy": level}
    assert result.classes["a"].auroc is None
    json.dumps(result, allow_nan=False)


@pytest.mark.parametrize(
    ("scores", "truth", "message"),
    [
        ({1: [0.1]}, {2: []}, "clip 1 is in scores but not in truth"),
        ({1: [0.1, 0.2]}, {1: []}, r"clip 1: scores must have the shape \(1,\)"),
        ({1: [np.nan]}, {1: []}, "clip 1: a score is NaN"),
        ({1: [0.1]}, {1: ["b"]}, "clip 1: tag 'b' is not in classes"),
        ({1: [0.1]}, {1: "a"}, "clip 1: truth must be a collection of tags"),
    ],
)
def test_bad_input_names_the_clip(scores, truth, message):
    with pytest.raises((TypeError, ValueError), match=message):
        evaluate_tags(scores, truth, ["a"])


def test_a_clip_in_which_nothing_is_detected_is_wrong():
    assert evaluate_tags({1: [-np.inf], 2: [-9]}, {1: ["a"], 2: ["a"]}, ["a"])["accuracy"] == 0.5

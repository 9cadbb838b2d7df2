"""The metrics of clip labels: mean average precision, AUROC and accuracy."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sed_aug.metrics.clip_scores import check_classes
from sed_aug.metrics.packing import require_same_clips

TAGGING_TITLES = {"map": "mAP", "auroc": "AUROC", "accuracy": "accuracy"}

# The keys of both are clip ids.
TagScores = Mapping[Any, ArrayLike]
Tags = Mapping[Any, Collection[str]]


class ClassTagReport(NamedTuple):
    """The results of one class, as `TagReport` describes them."""

    average_precision: float | None
    auroc: float | None
    accuracy: float | None
    clips: int


class TagReport(NamedTuple):
    """The metrics of clip labels, overall and for each class.

    Args:
        overall: The dictionary that `evaluate_tags` returns.
        classes: The results of each class, by name: `average_precision`, `auroc`, the `accuracy`
            on the clips that have its tag, and the number of those `clips`. The scores are None
            if no clip has the tag, and `auroc` is also None if every clip has it.

    Examples:
        >>> from sed_aug.metrics import report_tags
        >>> report = report_tags({"a": [0.9], "b": [0.2]}, {"a": [], "b": ["dog"]}, ["dog"])
        >>> report.overall["auroc"], report.classes["dog"].clips
        (0.0, 1)
    """

    overall: dict[str, float]
    classes: dict[str, ClassTagReport]


def evaluate_tags(scores: TagScores, truth: Tags, classes: Sequence[str]) -> dict[str, float]:
    """Compute the mean average precision, the AUROC and the accuracy of scores for whole clips.

    The first two are averaged over the classes that some clip has. A class that every clip has
    is left out of the AUROC, which is 0.5 if no class remains. The accuracy is how often the top
    class is a true one, among the clips that have a tag. A tie counts as a random choice would
    on average, so scores that are all equal get the level of chance. A score of -inf means that
    the class was not detected, and is never right.

    Args:
        scores: One score for each class, by clip id.
        truth: The tags of the same clips. A background clip has none.
        classes: The name of each score.

    Returns:
        A dictionary with the keys `map`, `auroc` and `accuracy`. Each value is between 0 and 1.

    Raises:
        ValueError: If a clip is missing on one side, a tag is not in `classes`, a score is NaN,
            or a shape is wrong.

    Examples:
        >>> from sed_aug.metrics import evaluate_tags
        >>> scores = {"a": [0.9, 0.2], "b": [0.6, 0.4], "c": [0.1, 0.3]}
        >>> evaluate_tags(scores, {"a": ["dog"], "b": ["cat"], "c": []}, ["dog", "cat"])
        {'map': 1.0, 'auroc': 1.0, 'accuracy': 0.5}
    """
    return report_tags(scores, truth, classes).overall


def report_tags(scores: TagScores, truth: Tags, classes: Sequence[str]) -> TagReport:
    """Compute the metrics of `evaluate_tags`, overall and for each class.

    Args:
        scores: One score for each class, by clip id.
        truth: The tags of the same clips. A background clip has none.
        classes: The name of each score.

    Examples:
        >>> from sed_aug.metrics import report_tags
        >>> report = report_tags({"a": [0.9], "b": [0.2]}, {"a": [], "b": ["dog"]}, ["dog"])
        >>> report.classes["dog"].average_precision
        0.5
    """
    require_same_clips("scores", scores, truth)
    classes = check_classes(classes)
    values = np.stack([_check_scores(clip, scores[clip], len(classes)) for clip in scores])
    tagged = np.stack([_check_tags(clip, truth[clip], classes) for clip in scores])
    top = values == values.max(axis=1, keepdims=True)
    right = (top & tagged & (values > -np.inf)).sum(axis=1) / top.sum(axis=1)
    reports = {
        name: _report_class(values[:, k], tagged[:, k], right) for k, name in enumerate(classes)
    }
    overall = {
        "map": _average((report.average_precision for report in reports.values()), 0.0),
        "auroc": _average((report.auroc for report in reports.values()), 0.5),
        "accuracy": _average(right[tagged.any(axis=1)], 0.0),
    }
    return TagReport(overall, reports)


def _report_class(scores: np.ndarray, tagged: np.ndarray, right: np.ndarray) -> ClassTagReport:
    positives, negatives = int(tagged.sum()), int((~tagged).sum())
    if not positives:
        return ClassTagReport(None, None, None, 0)
    # Clips with equal scores pass a threshold together, so their order cannot matter.
    _, level = np.unique(-scores, return_inverse=True)
    hits, alarms = np.bincount(level, tagged), np.bincount(level, ~tagged)
    precisions = hits.cumsum() / (hits + alarms).cumsum()
    ordered_pairs = float((alarms * (hits.cumsum() - hits / 2)).sum())
    return ClassTagReport(
        float((hits * precisions).sum()) / positives,
        ordered_pairs / (positives * negatives) if negatives else None,
        fmean(right[tagged]),
        positives,
    )


def _average(values: Iterable[float | None], default: float) -> float:
    return fmean([value for value in values if value is not None] or [default])


def _check_scores(clip: Any, scores: ArrayLike, num_classes: int) -> np.ndarray:
    values = np.asarray(scores, dtype=np.float64)
    if values.shape != (num_classes,):
        raise ValueError(
            f"clip {clip!r}: scores must have the shape ({num_classes},), got {values.shape}"
        )
    if np.isnan(values).any():
        raise ValueError(f"clip {clip!r}: a score is NaN")
    return values


def _check_tags(clip: Any, tags: Collection[str], classes: Sequence[str]) -> np.ndarray:
    if isinstance(tags, str):
        raise TypeError(f"clip {clip!r}: truth must be a collection of tags, got {tags!r}")
    names = set(tags)
    if unknown := names.difference(classes):
        raise ValueError(
            f"clip {clip!r}: tag {min(unknown, key=str)!r} is not in classes {list(classes)}"
        )
    return np.array([name in names for name in classes])

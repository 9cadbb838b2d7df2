"""Sampling detections over the range of confidence, and estimating precision from the sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

CERTAINTY = 0.9  # that the precision is above its lower bound


class Estimate(NamedTuple):
    """The precision of the detections whose confidence is at least `threshold`."""

    threshold: float
    precision: float
    lower_bound: float
    reviewed: int
    detections: int


def choose_sample(confidences: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of `count` detections, or of all, in the order of their confidence.

    Half of the sample is spread evenly over the range of confidence, to show where the errors
    start. The other half follows the detections, whose bulk decides the precision.
    """
    order = np.lexsort((rng.random(len(confidences)), confidences))
    if count >= len(order):
        return order
    ranked = confidences[order]
    bins = np.digitize(ranked, np.linspace(ranked[0], ranked[-1], 11)[1:-1])
    sizes = np.bincount(bins)
    weights = 1 / len(order) + 1 / (sizes[bins] * np.count_nonzero(sizes))
    chances = np.zeros(len(order))
    while (rest := count - (certain := chances >= 1).sum()) and abs(chances.sum() - count) > 1e-6:
        chances = np.minimum(np.where(certain, 1, weights * rest / weights[~certain].sum()), 1)
    # Equal steps from a random start take each detection with its chance, and leave no wide gap.
    steps = np.searchsorted(chances.cumsum(), rng.random() + np.arange(count), side="right")
    return order[np.unique(steps.clip(max=len(order) - 1))]


def estimate_precisions(
    all_confidences: Sequence[float], confidences: Sequence[float], are_correct: Sequence[bool]
) -> list[Estimate]:
    """Return an estimate for each reviewed confidence as the threshold, the lowest first.

    A reviewed detection stands for all from its own confidence up to the next reviewed one. That
    holds for any sample that was chosen by confidence, also for one that was left half done.
    """
    thresholds, groups, sizes = np.unique(confidences, return_inverse=True, return_counts=True)
    reviewed = _sum_upwards(sizes)
    above = len(all_confidences) - np.searchsorted(np.sort(all_confidences), thresholds)
    weights = np.maximum(-np.diff(above, append=0), sizes) / sizes
    totals = _sum_upwards(weights * sizes)
    precisions = _sum_upwards(weights * np.bincount(groups, are_correct)) / totals
    # Clopper and Pearson's bound, with Kish's effective size of a weighted sample.
    effective = totals**2 / _sum_upwards(weights**2 * sizes)
    correct = precisions * effective
    bounds = np.nan_to_num(betaincinv(correct, effective - correct + 1, 1 - CERTAINTY))
    columns = thresholds, precisions, bounds, reviewed, np.maximum(above, reviewed)
    return [Estimate(*row) for row in zip(*(each.tolist() for each in columns), strict=True)]


def choose_threshold(estimates: Sequence[Estimate], wanted: float) -> Estimate | None:
    """Return the lowest threshold whose precision is at least `wanted` even at its lower bound."""
    return next((each for each in estimates if each.lower_bound >= wanted), None)


def _sum_upwards(values: np.ndarray) -> np.ndarray:
    return values[::-1].cumsum()[::-1]

"""The polyphonic sound detection score (PSDS) and the curve whose area it is."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from sed_aug.arguments import number, positive
from sed_aug.metrics.corpus import Corpus, Durations, Scorable, Scores, Truth
from sed_aug.metrics.sweep import sweep

SECONDS_PER_HOUR = 3600


class Roc(NamedTuple):
    """A staircase: the true positive rate is `tpr[i]` from `efpr[i]` to `efpr[i + 1]`.

    `efpr` is in effective false positives an hour, from 0 to `max_efpr`.
    """

    efpr: np.ndarray
    tpr: np.ndarray

    @property
    def area(self) -> float:
        """The area under the curve as a share of the largest possible, which is the PSDS."""
        return float(np.sum(np.diff(self.efpr) * self.tpr[:-1]) / self.efpr[-1])


class Scenario(NamedTuple):
    dtc: float
    gtc: float
    cttc: float | None
    alpha_ct: float
    alpha_st: float
    max_efpr: float


PSDS1 = Scenario(dtc=0.7, gtc=0.7, cttc=None, alpha_ct=0.0, alpha_st=1.0, max_efpr=100.0)
PSDS2 = Scenario(dtc=0.1, gtc=0.1, cttc=0.3, alpha_ct=0.5, alpha_st=1.0, max_efpr=100.0)


def psds1(
    scores: Scores, truth: Truth, classes: Sequence[str], *, durations: Durations | None = None
) -> float:
    """PSDS in DCASE's first scenario, which rewards exact timing."""
    return overall_roc(Corpus(scores, truth, classes, durations), PSDS1).area


def psds2(
    scores: Scores, truth: Truth, classes: Sequence[str], *, durations: Durations | None = None
) -> float:
    """PSDS in DCASE's second scenario, which rewards telling classes apart."""
    return overall_roc(Corpus(scores, truth, classes, durations), PSDS2).area


def psds(
    scores: Scores,
    truth: Truth,
    classes: Sequence[str],
    *,
    dtc: float,
    gtc: float,
    cttc: float | None = None,
    alpha_ct: float = 0.0,
    alpha_st: float = 1.0,
    max_efpr: float = 100.0,
    durations: Durations | None = None,
) -> float:
    """The area under `psd_roc`, from 0 to 1."""
    scenario = _checked(Scenario(dtc, gtc, cttc, alpha_ct, alpha_st, max_efpr))
    return overall_roc(Corpus(scores, truth, classes, durations), scenario).area


def psd_roc(
    scores: Scores,
    truth: Truth,
    classes: Sequence[str],
    *,
    dtc: float,
    gtc: float,
    cttc: float | None = None,
    alpha_ct: float = 0.0,
    alpha_st: float = 1.0,
    max_efpr: float = 100.0,
    durations: Durations | None = None,
) -> Roc:
    """The curve over all thresholds, for the classes that occur in the truth.

    Args:
        dtc: the share of a detection that must lie on events of its class, or it is a false alarm.
        gtc: the share of an event that the remaining detections must cover for a hit.
        cttc: the share of a false alarm on another class's events that makes it a cross-trigger.
        alpha_ct: the weight of cross-triggers in the effective false positive rate.
        alpha_st: how many deviations between classes are taken off the mean true positive rate.
        max_efpr: where the curve ends, in effective false positives an hour.
    """
    scenario = _checked(Scenario(dtc, gtc, cttc, alpha_ct, alpha_st, max_efpr))
    return overall_roc(Corpus(scores, truth, classes, durations), scenario)


def overall_roc(corpus: Scorable, scenario: Scenario) -> Roc:
    return joined_roc(class_rocs(corpus, scenario).values(), scenario)


def class_rocs(corpus: Scorable, scenario: Scenario) -> dict[str, Roc]:
    """The operating points of each class that occurs in the truth."""
    present = np.flatnonzero(corpus.truth.class_counts)
    # A cross-trigger counts against the length of the class it falls on, averaged over the others.
    cross_weights = np.zeros(len(corpus.classes))
    if len(present) > 1:
        others = len(present) - 1
        cross_weights[present] = scenario.alpha_ct / (others * corpus.truth.class_seconds[present])
    return {corpus.classes[k]: _class_roc(corpus, int(k), scenario, cross_weights) for k in present}


def joined_roc(curves: Collection[Roc], scenario: Scenario) -> Roc:
    ends = np.array([0.0, scenario.max_efpr])
    if not curves:
        return Roc(ends, np.zeros(2))
    efpr = np.unique(np.concatenate([ends, *(curve.efpr for curve in curves)]))

    def on_shared_axis(curve: Roc) -> np.ndarray:
        return np.repeat(curve.tpr, np.diff(np.searchsorted(efpr, curve.efpr), append=len(efpr)))

    # Two passes, since a table of hundreds of classes by all points would be large.
    mean = sum(on_shared_axis(curve) for curve in curves) / len(curves)
    variance = sum((on_shared_axis(curve) - mean) ** 2 for curve in curves) / len(curves)
    return Roc(efpr, np.maximum(mean - scenario.alpha_st * np.sqrt(variance), 0))


def _class_roc(corpus: Scorable, k: int, scenario: Scenario, cross_weights: np.ndarray) -> Roc:
    """The operating points of class `k`, up to `max_efpr`, that no other one beats."""
    seconds = corpus.durations.sum()
    limit = np.ceil(scenario.max_efpr * seconds / SECONDS_PER_HOUR)
    hits, false_alarms, cross_triggers = sweep(
        corpus, k, scenario.dtc, scenario.gtc, scenario.cttc or 1.0, cross_weights, limit
    )
    efpr = (false_alarms / seconds + cross_triggers) * SECONDS_PER_HOUR
    allowed = efpr <= scenario.max_efpr
    # A threshold above every score gives the point (0, 0).
    efpr, hits = np.append(0.0, efpr[allowed]), np.append(0.0, hits[allowed])
    order = np.lexsort((-hits, efpr))
    best = np.maximum.accumulate(hits[order])
    rises = np.diff(best, prepend=-1) > 0
    return Roc(efpr[order][rises], best[rises] / corpus.truth.class_counts[k])


def _checked(scenario: Scenario) -> Scenario:
    dtc, gtc, cttc, alpha_ct, alpha_st, max_efpr = scenario
    if number("alpha_ct", alpha_ct, low=0) > 0 and cttc is None:
        raise ValueError(f"alpha_ct={alpha_ct} needs a cross-trigger tolerance, got cttc=None")
    return Scenario(
        _tolerance("dtc", dtc),
        _tolerance("gtc", gtc),
        None if cttc is None else _tolerance("cttc", cttc),
        float(alpha_ct),
        number("alpha_st", alpha_st, low=0),
        positive("max_efpr", max_efpr),
    )


def _tolerance(name: str, value: float) -> float:
    return number(name, positive(name, value), high=1)

"""Differences paired by seed, and what they can be said to show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from scipy import stats

CONFIDENCE = 0.95
FEWEST_SEEDS = 3  # two give an interval, but one that rests on a single gap
TOO_FEW, NOISE, UNCONFIRMED = "too few seeds", "within noise", "unconfirmed"


@dataclass(frozen=True)
class Difference:
    """What cannot be computed from so few pairs is NaN."""

    pairs: int
    mean: float = math.nan
    baseline: float = math.nan  # its mean over the same seeds
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    p_holm: float = math.nan

    def percent(self, value: float) -> float:
        return 100 * value / abs(self.baseline) if self.baseline else math.nan

    @property
    def verdict(self) -> str:
        if self.pairs < FEWEST_SEEDS:
            return TOO_FEW
        if self.p_holm < 1 - CONFIDENCE:
            return "higher" if self.mean > 0 else "lower"
        return UNCONFIRMED if self.p < 1 - CONFIDENCE else NOISE


def paired_difference(scores: dict[int, float], baseline: dict[int, float]) -> Difference:
    """Student's interval and test, on the seeds that both have."""
    seeds = sorted(scores.keys() & baseline.keys())
    if not seeds:
        return Difference(0)
    gaps = [scores[seed] - baseline[seed] for seed in seeds]
    mean, base = fmean(gaps), fmean(baseline[seed] for seed in seeds)
    if len(seeds) == 1:
        return Difference(1, mean, base)
    error, t = stdev(gaps) / math.sqrt(len(seeds)), stats.t(len(seeds) - 1)
    margin = float(t.ppf((1 + CONFIDENCE) / 2)) * error
    # Equal gaps, as between saturated scores, are where scipy's own test answers NaN.
    p = 2 * float(t.sf(abs(mean) / error)) if error else float(mean == 0)
    return Difference(len(seeds), mean, base, mean - margin, mean + margin, p, p)


def with_holm(differences: Sequence[Difference]) -> list[Difference]:
    """Raises each p so that the chance of any false verdict among them all stays at 5%."""
    adjusted = [replace(each, p_holm=math.nan) for each in differences]
    tested = [index for index, each in enumerate(differences) if each.pairs >= FEWEST_SEEDS]
    largest = 0.0
    for rank, index in enumerate(sorted(tested, key=lambda index: differences[index].p)):
        largest = max(largest, min(1.0, (len(tested) - rank) * differences[index].p))
        adjusted[index] = replace(adjusted[index], p_holm=largest)
    return adjusted

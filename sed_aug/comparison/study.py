"""Compares each group of runs with its baseline, seed by seed, on each metric."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev

from scipy import stats

from sed_aug.comparison.groups import RunGroup, group_runs
from sed_aug.comparison.runs import find_common_task, find_finished_runs, require_same_data
from sed_aug.configured import unknown_name

CONFIDENCE = 0.95
MIN_SEEDS = 3  # Two seeds give an interval, but it has only one degree of freedom.
TOO_FEW, NOISE, UNCONFIRMED = "too few seeds", "within noise", "unconfirmed"


@dataclass(frozen=True)
class PairedDifference:
    """The mean difference from a baseline, with its interval. Too few pairs give NaN."""

    pairs: int
    mean: float = math.nan
    baseline: float = math.nan  # the baseline's mean over the same seeds
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    p_holm: float = math.nan

    def percent(self, value: float) -> float:
        return 100 * value / abs(self.baseline) if self.baseline else math.nan

    @property
    def verdict(self) -> str:
        if self.pairs < MIN_SEEDS:
            return TOO_FEW
        if self.p_holm < 1 - CONFIDENCE:
            return "higher" if self.mean > 0 else "lower"
        return UNCONFIRMED if self.p < 1 - CONFIDENCE else NOISE


@dataclass(frozen=True)
class ComparisonCell:
    """The scores of one row of the table on one metric."""

    scores: dict[int, float]  # by seed
    difference: PairedDifference | None  # None for a row with no baseline

    @property
    def mean(self) -> float:
        return fmean(self.scores.values()) if self.scores else math.nan

    @property
    def std(self) -> float:
        return stdev(self.scores.values()) if len(self.scores) > 1 else math.nan


@dataclass(frozen=True)
class ComparisonRow:
    label: str
    against: str | None  # the label of its baseline
    cells: dict[str, ComparisonCell]  # by metric


@dataclass(frozen=True)
class RunComparison:
    metrics: list[str]
    rows: list[ComparisonRow]  # from the highest mean of the first metric down
    notes: list[str]

    @property
    def baselines(self) -> list[str]:
        return list(dict.fromkeys(row.against for row in self.rows if row.against))


def compare_runs(
    folders: Sequence[str | Path],
    metrics: Sequence[str] = (),
    baseline: str | None = None,
    ignore: Collection[str] = (),
) -> RunComparison:
    """Compare the runs of a sweep, as `sed-aug compare` does.

    Args:
        folders: Where to search for runs, at any depth.
        metrics: Dotted names of numbers in metrics.json; by default psds1, or map for taggers.
        baseline: A row's label, its chain, or a folder of its runs; by default "none".
        ignore: Dotted keys or sections of the settings whose values may differ within a row.
    """
    runs, notes = find_finished_runs(folders)
    if not runs:
        problem = f"no finished run under {', '.join(map(str, folders))}"
        raise ValueError("\n".join([f"{problem}: a run has metrics.json and config.yaml", *notes]))
    is_tagging = find_common_task(runs) == "tagging"
    metrics = list(dict.fromkeys(metrics)) or ["map" if is_tagging else "psds1"]
    known = sorted({name for run in runs for name in run.scores})
    for metric in metrics:
        if metric not in known:
            raise ValueError(unknown_name("metrics.json", metric, known))
    require_same_data(runs, ignore)
    groups, settings_notes = group_runs(runs, ignore)
    groups.sort(key=lambda group: -fmean(group.scores(metrics[0]).values() or [-math.inf]))
    against = _choose_baselines(groups, baseline)
    if not against and len(groups) > 1:
        notes.append("No run has aug=none, so there are no differences. --baseline names another.")

    differences = {}
    for metric in metrics:
        paired = [
            compute_paired_difference(a.scores(metric), b.scores(metric))
            for a, b in against.items()
        ]
        differences[metric] = dict(zip(against, apply_holm_correction(paired), strict=True))
    rows = [
        ComparisonRow(
            group.label,
            against[group].label if group in against else None,
            {
                name: ComparisonCell(group.scores(name), differences[name].get(group))
                for name in metrics
            },
        )
        for group in groups
    ]
    return RunComparison(
        metrics, rows, [*settings_notes, *_describe_missing(groups, metrics), *notes]
    )


def compute_paired_difference(
    scores: dict[int, float], baseline: dict[int, float]
) -> PairedDifference:
    """Compute the paired t test and its interval, on the seeds that both sides have."""
    seeds = sorted(scores.keys() & baseline.keys())
    if not seeds:
        return PairedDifference(0)
    differences = [scores[seed] - baseline[seed] for seed in seeds]
    mean, base = fmean(differences), fmean(baseline[seed] for seed in seeds)
    if len(seeds) == 1:
        return PairedDifference(1, mean, base)
    error, t = stdev(differences) / math.sqrt(len(seeds)), stats.t(len(seeds) - 1)
    margin = float(t.ppf((1 + CONFIDENCE) / 2)) * error
    # scipy's own test gives NaN if all differences are equal, as between saturated scores.
    p = 2 * float(t.sf(abs(mean) / error)) if error else float(mean == 0)
    return PairedDifference(len(seeds), mean, base, mean - margin, mean + margin, p, p)


def apply_holm_correction(differences: Sequence[PairedDifference]) -> list[PairedDifference]:
    """Set `p_holm`, so that the probability of any false verdict among them is at most 5%."""
    adjusted = [replace(each, p_holm=math.nan) for each in differences]
    tested = [index for index, each in enumerate(differences) if each.pairs >= MIN_SEEDS]
    largest = 0.0
    for rank, index in enumerate(sorted(tested, key=lambda index: differences[index].p)):
        largest = max(largest, min(1.0, (len(tested) - rank) * differences[index].p))
        adjusted[index] = replace(adjusted[index], p_holm=largest)
    return adjusted


def _choose_baselines(groups: list[RunGroup], name: str | None) -> dict[RunGroup, RunGroup]:
    """Return each group's baseline: the one with the same `setup`, or else the simplest."""
    wanted = " ".join((name or "none").removeprefix("aug=").split())
    named = (
        [group for group in groups if group.chain == wanted]
        or [group for group in groups if group.label == wanted]
        or ([] if name is None else _find_groups_under(Path(name), groups))
    )
    if not named:
        if name is None:
            return {}
        raise ValueError(unknown_name("the table", name, [group.label for group in groups]))
    simplest = min(named, key=lambda group: (len(group.setup.split()), group.setup))
    by_setup = {group.setup: group for group in named}
    return {
        group: simplest if group in named else by_setup.get(group.setup, simplest)
        for group in groups
        if group is not simplest
    }


def _find_groups_under(folder: Path, groups: list[RunGroup]) -> list[RunGroup]:
    inside = [
        group
        for group in groups
        if any(each.folder.resolve().is_relative_to(folder.resolve()) for each in group.runs)
    ]
    if len(inside) > 1:
        labels = "; ".join(group.label for group in inside)
        raise ValueError(f"the baseline must be one row, but {folder} holds runs of {labels}")
    return inside


def _describe_missing(groups: list[RunGroup], metrics: list[str]) -> Iterator[str]:
    """Yield notes on missing or repeated seeds, unscored classes and missing metrics."""
    seeds = {run.seed for group in groups for run in group.runs}
    for group in groups:
        counts = Counter(run.seed for run in group.runs)
        if missing := sorted(seeds - counts.keys()):
            yield f"Seeds missing from {group.label}: {', '.join(map(str, missing))}"
        for seed in sorted(seed for seed, count in counts.items() if count > 1):
            folders = ", ".join(str(each.folder) for each in group.runs if each.seed == seed)
            yield f"Seed {seed} of {group.label} is repeated, and counts as the mean of {folders}"
    unscored = [run.unscored_classes for group in groups for run in group.runs]
    for split in "validation", "test":
        if names := sorted({name for each in unscored for name in each.get(split, ())}):
            yield f"Not in the {split} scores, with no event there: {', '.join(names)}"
    for metric in metrics:
        lacking = [each for group in groups for each in group.runs if metric not in each.scores]
        if lacking:
            yield f"No {metric} in {', '.join(str(each.folder) for each in lacking)}"

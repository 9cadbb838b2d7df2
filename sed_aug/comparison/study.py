"""Sets every row against its baseline, on each metric."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

from sed_aug.comparison.rows import Row, gather_rows
from sed_aug.comparison.runs import find_results
from sed_aug.comparison.same_data import require_same_data
from sed_aug.comparison.statistics import Difference, paired_difference, with_holm
from sed_aug.configured import unknown_name


@dataclass(frozen=True)
class Cell:
    scores: dict[int, float]  # by seed
    difference: Difference | None  # None for a row with no baseline

    @property
    def mean(self) -> float:
        return fmean(self.scores.values()) if self.scores else math.nan

    @property
    def deviation(self) -> float:
        return stdev(self.scores.values()) if len(self.scores) > 1 else math.nan


@dataclass(frozen=True)
class Line:
    label: str
    against: str | None  # the label of its baseline
    cells: dict[str, Cell]  # by metric


@dataclass(frozen=True)
class Comparison:
    metrics: list[str]
    lines: list[Line]  # from the highest mean of the first metric down
    notes: list[str]

    @property
    def baselines(self) -> list[str]:
        return list(dict.fromkeys(line.against for line in self.lines if line.against))


def compare_runs(
    folders: Sequence[str | Path],
    metrics: Sequence[str] = ("psds1",),
    baseline: str | None = None,
    ignore: Collection[str] = (),
) -> Comparison:
    """Compares the runs under `folders`.

    Args:
        metrics: dotted names of numbers in metrics.json.
        baseline: a row's label, its chain, or a folder of its runs; by default "none".
        ignore: dotted keys or sections of the settings that should not set rows apart.
    """
    results, notes = find_results(folders)
    if not results:
        problem = f"no finished run under {', '.join(map(str, folders))}"
        raise ValueError("\n".join([f"{problem}: a run has metrics.json and config.yaml", *notes]))
    metrics = list(dict.fromkeys(metrics))
    known = sorted({name for result in results for name in result.scores})
    for metric in metrics:
        if metric not in known:
            raise ValueError(unknown_name("metrics.json", metric, known))
    require_same_data(results, ignore)
    rows, about_settings = gather_rows(results, ignore)
    rows.sort(key=lambda row: -fmean(row.scores(metrics[0]).values() or [-math.inf]))
    against = _baselines(rows, baseline)
    if not against and len(rows) > 1:
        notes.append("No run has aug=none, so there are no differences. --baseline names another.")

    differences = {}
    for metric in metrics:
        paired = [paired_difference(a.scores(metric), b.scores(metric)) for a, b in against.items()]
        differences[metric] = dict(zip(against, with_holm(paired), strict=True))
    lines = [
        Line(
            row.label,
            against[row].label if row in against else None,
            {name: Cell(row.scores(name), differences[name].get(row)) for name in metrics},
        )
        for row in rows
    ]
    return Comparison(metrics, lines, [*about_settings, *_gaps(rows, metrics), *notes])


def _baselines(rows: list[Row], name: str | None) -> dict[Row, Row]:
    """Each row's baseline: the one with the same other settings, or else the plainest."""
    wanted = " ".join((name or "none").removeprefix("aug=").split())
    named = (
        [row for row in rows if row.chain == wanted]
        or [row for row in rows if row.label == wanted]
        or ([] if name is None else _rows_under(Path(name), rows))
    )
    if not named:
        if name is None:
            return {}
        raise ValueError(unknown_name("the table", name, [row.label for row in rows]))
    plainest = min(named, key=lambda row: (len(row.setup.split()), row.setup))
    by_setup = {row.setup: row for row in named}
    return {
        row: plainest if row in named else by_setup.get(row.setup, plainest)
        for row in rows
        if row is not plainest
    }


def _rows_under(folder: Path, rows: list[Row]) -> list[Row]:
    inside = [
        row
        for row in rows
        if any(each.folder.resolve().is_relative_to(folder.resolve()) for each in row.results)
    ]
    if len(inside) > 1:
        labels = "; ".join(row.label for row in inside)
        raise ValueError(f"the baseline must be one row, but {folder} holds runs of {labels}")
    return inside


def _gaps(rows: list[Row], metrics: list[str]) -> Iterator[str]:
    seeds = {result.seed for row in rows for result in row.results}
    for row in rows:
        counts = Counter(result.seed for result in row.results)
        if missing := sorted(seeds - counts.keys()):
            yield f"Seeds missing from {row.label}: {', '.join(map(str, missing))}"
        for seed in sorted(seed for seed, count in counts.items() if count > 1):
            folders = ", ".join(str(each.folder) for each in row.results if each.seed == seed)
            yield f"Seed {seed} of {row.label} is repeated, and counts as the mean of {folders}"
    unscored = [result.unscored_classes for row in rows for result in row.results]
    for split in "validation", "test":
        if names := sorted({name for each in unscored for name in each.get(split, ())}):
            yield f"Not in the {split} scores, with no event there: {', '.join(names)}"
    for metric in metrics:
        lacking = [each for row in rows for each in row.results if metric not in each.scores]
        if lacking:
            yield f"No {metric} in {', '.join(str(each.folder) for each in lacking)}"

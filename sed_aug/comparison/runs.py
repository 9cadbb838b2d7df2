"""Finds finished runs, reads their settings and scores, and checks that their data is the same."""

import json
import math
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from sed_aug.comparison.settings import list_loading_keys, parse_settings
from sed_aug.models.checkpoint import upgrade_settings
from sed_aug.storage import check_version
from sed_aug.training.config import find_changes
from sed_aug.training.run_folder import RESULTS_VERSION

# A sweep may vary these. They then label its rows, and the scored splits must still be the same.
_TRAINING_DATA = "data.train", "data.scenes.train", "data.keep_labels"


@dataclass(frozen=True)
class FinishedRun:
    folder: Path
    seed: int
    settings: dict[str, Any]
    scores: dict[str, float]  # by dotted name, as in "validation.psds1"
    fingerprints: dict[str, str]  # of each split's data; older runs have none
    unscored_classes: dict[str, list[str]]  # by split

    @property
    def data_settings(self) -> dict[str, Any]:
        data = dict(self.settings.get("data") or {})
        if isinstance(data.get("scenes"), dict):
            data |= {f"scenes.{split}": count for split, count in data.pop("scenes").items()}
        return {f"data.{key}": value for key, value in data.items()}

    @property
    def clip_counts(self) -> dict[str, float | None]:
        return {split: self.scores.get(f"clips.{split}") for split in ("train", "val", "test")}

    @property
    def window_settings(self) -> list[Any]:
        """The settings that decide into how many clips a long recording is cut."""
        keys = {
            "data": ["window_seconds"],
            "features": ["name", "sample_rate", "hop_length"],
            "model": ["time_pools"],
        }
        return [(self.settings.get(name) or {}).get(key) for name in keys for key in keys[name]]


def find_finished_runs(folders: Iterable[str | Path]) -> tuple[list[FinishedRun], list[str]]:
    """Return the finished runs at any depth under `folders`, and a note on each other run."""
    runs, notes = [], []
    for folder in _find_run_folders(folders):
        if not (folder / "metrics.json").exists():
            notes.append(f"Unfinished, and left out: {folder}")
            continue
        try:
            runs.append(_read_run(folder))
        except (OSError, TypeError, ValueError, YAMLError, OmegaConfBaseException) as error:
            notes.append(f"Unreadable, and left out: {folder} ({' '.join(str(error).split())})")
    return runs, notes


def _find_run_folders(folders: Iterable[str | Path]) -> Iterator[Path]:
    """Follow links, since runs may be on another disk, and visit no folder twice."""
    seen = set()
    for top in folders:
        if not Path(top).is_dir():
            raise ValueError(f"{top} is not a folder")
        for name, inside, files in os.walk(top, followlinks=True):
            if (real := Path(name).resolve()) in seen:
                inside.clear()
                continue
            seen.add(real)
            # Hydra writes .hydra first, so a run that failed at once is found too.
            if {".hydra", "config.yaml", "metrics.json"} & {*inside, *files}:
                yield Path(name)
            inside[:] = sorted(set(inside) - {".hydra"})


def _read_run(folder: Path) -> FinishedRun:
    scores = json.loads((folder / "metrics.json").read_bytes())
    settings = parse_settings((folder / "config.yaml").read_text("utf-8"))
    if not isinstance(scores, dict) or not isinstance(settings, dict):
        raise ValueError("metrics.json and config.yaml must each hold a mapping")
    check_version("metrics.json", scores.pop("version", 1), RESULTS_VERSION)
    if not isinstance(seed := settings.pop("seed", None), int):
        raise ValueError("config.yaml has no seed")
    if not all(isinstance(settings.get(name), dict | None) for name in ("aug", "data")):
        raise ValueError("config.yaml was not written by sed-aug train")
    by_split = (dict(scores.get(name) or {}) for name in ("data_fingerprint", "unscored_classes"))
    return FinishedRun(
        folder, seed, upgrade_settings(settings), dict(_flatten_numbers(scores)), *by_split
    )


def _flatten_numbers(scores: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in scores.items():
        if isinstance(value, dict):
            yield from _flatten_numbers(value, f"{prefix}{name}.")
        elif type(value) in (int, float) and math.isfinite(value):
            yield prefix + name, float(value)


def find_common_task(runs: Sequence[FinishedRun]) -> str:
    """Return "detection" or "tagging". Raise if there are runs of both."""
    examples = {run.settings.get("task") == "tagging": run.folder for run in reversed(runs)}
    if len(examples) > 1:
        raise ValueError(
            f"{examples[True]} is a tagger and {examples[False]} is a detector, so their scores "
            "cannot be compared. Compare the runs of each task on their own"
        )
    return "tagging" if True in examples else "detection"


def data_follows_seed(runs: Sequence[FinishedRun]) -> bool:
    """Whether each run drew its data with its own seed, as with `data.seed=${seed}`."""
    return all(each.data_settings.get("data.seed") == each.seed for each in runs)


def require_same_data(runs: Sequence[FinishedRun], ignore: Collection[str]) -> None:
    """Raise if two runs were made on different data.

    If each seed draws its own data, runs with different seeds only need the same data settings.
    """
    follows = data_follows_seed(runs)
    distinct = {_describe_data(each): each for each in reversed(runs)}
    for one, other in combinations(reversed(distinct.values()), 2):
        if follows and one.seed != other.seed:
            causes = _compare_data_settings(one, other, [*ignore, "data.seed"])
        elif one.fingerprints and other.fingerprints:
            causes = _compare_fingerprints(one, other)
        else:
            causes = _compare_without_fingerprints(one, other, ignore)
        if cause := next(causes, None):
            raise ValueError(
                f"{one.folder} and {other.folder} were made on different data, so their scores "
                f"cannot be compared: {cause}. Compare the runs of each data set on their own"
            )


def _describe_data(run: FinishedRun) -> str:
    """Return a key that is equal for runs that need not be checked against each other."""
    return repr((run.fingerprints, run.data_settings, run.clip_counts, run.window_settings))


def _compare_fingerprints(one: FinishedRun, other: FinishedRun) -> Iterator[str]:
    for split in _list_fixed_splits(one, other):
        if one.fingerprints.get(split) != other.fingerprints.get(split):
            yield f"their {split} splits hold different recordings or labels"


def _compare_without_fingerprints(
    one: FinishedRun, other: FinishedRun, ignore: Collection[str]
) -> Iterator[str]:
    yield from _compare_data_settings(one, other, ignore)
    if (one.fingerprints or other.fingerprints) and "data.test_share" in one.data_settings:
        yield (
            "they come from two releases, which draw different random splits (if one was resumed "
            "with this release, repeat the other's command with resume=true too)"
        )
    if one.window_settings != other.window_settings:
        return
    for split in _list_fixed_splits(one, other):
        counts = one.clip_counts[split], other.clip_counts[split]
        if None not in counts and counts[0] != counts[1]:
            yield f"their {split} splits have {counts[0]:.0f} and {counts[1]:.0f} clips"


def _compare_data_settings(
    one: FinishedRun, other: FinishedRun, ignore: Collection[str]
) -> Iterator[str]:
    """Compare the data settings that both runs have, since releases write different keys."""
    before, after = ({"data": run.settings.get("data") or {}} for run in (one, other))
    loading = [f"data.{key}" for key in (*list_loading_keys(), "decode")]
    changes = find_changes(before, after, ignore=[*ignore, *loading, *_TRAINING_DATA])
    for change in sorted(changes, key=lambda change: change.key):
        if not change.is_missing_option:
            key, (ours, theirs) = change.key, change.values
            moved = " (if it only moved, pass --ignore data.root)" if key == "data.root" else ""
            yield f"{key} is {ours!r} and {theirs!r}{moved}"


def _list_fixed_splits(one: FinishedRun, other: FinishedRun) -> list[str]:
    ours, theirs = one.data_settings, other.data_settings
    varied = any(ours.get(key) != theirs.get(key) for key in _TRAINING_DATA)
    return ["test", "val"] if varied else ["test", "val", "train"]

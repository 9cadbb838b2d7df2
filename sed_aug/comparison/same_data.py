"""Refuses to compare runs that were made on different data."""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from typing import Any

from sed_aug.comparison.runs import Result
from sed_aug.comparison.settings import loading_keys
from sed_aug.training.idle_settings import is_idle

# A study may vary these. They then label its rows, and the scored splits must still be the same.
_TRAINING_DATA = "data.train", "data.scenes.train", "data.keep_labels"


def data_follows_seed(results: Sequence[Result]) -> bool:
    """As after `data.seed=${seed}`."""
    return all(_data_settings(each).get("data.seed") == each.seed for each in results)


def require_same_data(results: Sequence[Result], ignore: Collection[str]) -> None:
    """Where each seed draws its own data, runs of different seeds need only the same source."""
    follows = data_follows_seed(results)
    kinds = {_kind(each): each for each in reversed(results)}
    for one, other in combinations(reversed(kinds.values()), 2):
        if follows and one.seed != other.seed:
            causes = _other_settings(one, other, [*ignore, "data.seed"])
        elif one.fingerprints and other.fingerprints:
            causes = _other_fingerprints(one, other)
        else:
            causes = _other_without_fingerprints(one, other, ignore)
        if cause := next(causes, None):
            raise ValueError(
                f"{one.folder} and {other.folder} were made on different data, so their scores "
                f"cannot be compared: {cause}. Compare the runs of each data set on their own"
            )


def _kind(result: Result) -> str:
    """Equal for runs that need not be checked against each other."""
    return repr((result.fingerprints, _data_settings(result), _counts(result), _windows(result)))


def _other_fingerprints(one: Result, other: Result) -> Iterator[str]:
    for split in _fixed_splits(one, other):
        if one.fingerprints.get(split) != other.fingerprints.get(split):
            yield f"their {split} splits hold different recordings or labels"


def _other_without_fingerprints(
    one: Result, other: Result, ignore: Collection[str]
) -> Iterator[str]:
    yield from _other_settings(one, other, ignore)
    if (one.fingerprints or other.fingerprints) and "data.test_share" in _data_settings(one):
        yield (
            "they come from two releases, which draw different random splits (if one was resumed "
            "with this release, repeat the other's command with resume=true too)"
        )
    for split in _fixed_splits(one, other) if _windows(one) == _windows(other) else ():
        counts = _counts(one)[split], _counts(other)[split]
        if None not in counts and counts[0] != counts[1]:
            yield f"their {split} splits have {counts[0]:.0f} and {counts[1]:.0f} clips"


def _other_settings(one: Result, other: Result, ignore: Collection[str]) -> Iterator[str]:
    """A key that one release did not write is no difference."""
    ours, theirs = _data_settings(one), _data_settings(other)
    loading = [f"data.{key}" for key in (*loading_keys(), "decode")]
    for key in sorted(ours.keys() & theirs.keys()):
        if ours[key] != theirs[key] and not is_idle(key, [*ignore, *loading, *_TRAINING_DATA]):
            moved = " (if it only moved, pass --ignore data.root)" if key == "data.root" else ""
            yield f"{key} is {ours[key]!r} and {theirs[key]!r}{moved}"


def _fixed_splits(one: Result, other: Result) -> list[str]:
    ours, theirs = _data_settings(one), _data_settings(other)
    varied = any(ours.get(key) != theirs.get(key) for key in _TRAINING_DATA)
    return ["test", "val"] if varied else ["test", "val", "train"]


def _data_settings(result: Result) -> dict[str, Any]:
    data = dict(result.settings.get("data") or {})
    if isinstance(data.get("scenes"), dict):
        data |= {f"scenes.{split}": count for split, count in data.pop("scenes").items()}
    return {f"data.{key}": value for key, value in data.items()}


def _counts(result: Result) -> dict[str, float | None]:
    return {split: result.scores.get(f"clips.{split}") for split in ("train", "val", "test")}


def _windows(result: Result) -> list[Any]:
    """The settings that decide into how many clips a long recording is cut."""
    return [
        (result.settings.get(section) or {}).get(key)
        for section, keys in {
            "data": ["window_seconds"],
            "features": ["name", "sample_rate", "hop_length"],
            "model": ["time_pools"],
        }.items()
        for key in keys
    ]

"""Finding the same clips in two lists, which may spell their names differently."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from sed_aug.data.annotations.naming import has_audio_suffix

Value = TypeVar("Value")
_Parts = tuple[str, ...]


def paired(names: Iterable[str], others: Iterable[str], folders: bool = True) -> dict[str, str]:
    """Each name's partner: the equal one, or else the only one that differs just in its audio
    suffix, or else, with `folders`, the only one that also has folders more or fewer in front."""
    pairs: dict[str, str] = {}
    names, others = list(names), list(others)
    deepest = max((len(_parts(name)) for name in (*names, *others)), default=0) if folders else 0
    for depth in None, *range(deepest, 0, -1):  # the longest match first
        for suffix in True, False:
            left, right = _by_ending(names, depth, suffix), _by_ending(others, depth, suffix)
            for ending in left.keys() & right.keys():
                if len(left[ending]) == len(right[ending]) == 1:
                    [name], [other] = left[ending], right[ending]
                    if depth in (None, len(_parts(name)), len(_parts(other))):
                        pairs[name] = other
            taken = set(pairs.values())
            names = [name for name in names if name not in pairs]
            others = [other for other in others if other not in taken]
    return pairs


def looked_up(names: Iterable[str], values: Mapping[str, Value]) -> dict[str, Value]:
    return {name: values[other] for name, other in paired(names, values).items()}


def pair_clips(
    labelled: Collection[str], predicted: Collection[str], paths: Mapping[str, str]
) -> dict[str, str]:
    """Each labelled clip's predictions. Raises where a namesake could be meant as well.

    Args:
        paths: where the predicted recordings were, if that is known, which settles their folders.
    """
    pairs = paired(labelled, predicted, folders=not paths)
    if paths and len(pairs) < len(labelled):
        names = {paths.get(name, name): name for name in predicted}
        by_path = {clip: names[path] for clip, path in paired(labelled, names).items()}
        pairs = by_path if len(by_path) >= len(pairs) else pairs
    unpaired = [clip for clip in labelled if clip not in pairs]
    unlabelled = sorted(set(predicted) - set(pairs.values()))
    spelt = [paths.get(name, name) for name in unlabelled]
    # A bare name that has a partner may as well mean a clip in a subfolder that has none.
    doubts = [
        _extending(unpaired, spelt, fewest_more=0),
        _extending(spelt, unpaired, fewest_more=0),
        _extending(unlabelled, pairs, fewest_more=1),
        None if paths else _extending(unpaired, pairs.values(), fewest_more=1),
    ]
    if doubt := next(filter(None, doubts), None):
        raise ValueError(
            f"several clips have the same name, so it is unclear whether {doubt[1]} means "
            f"{doubt[0]}: list each in both the labels and the predictions, with the same folders "
            "and suffix"
        )
    return pairs


def _extending(
    names: Iterable[str], endings: Iterable[str], fewest_more: int
) -> tuple[str, str] | None:
    """A name that is one of `endings` with at least `fewest_more` more folders, and that ending."""
    known = {_parts(ending): ending for ending in endings}
    for name in names:
        parts = _parts(name)
        for start in range(fewest_more, len(parts)):
            if parts[start:] in known:
                return name, known[parts[start:]]
    return None


def _by_ending(names: list[str], depth: int | None, suffix: bool) -> dict[_Parts, list[str]]:
    found = defaultdict(list)
    for name in names:
        if len(parts := _parts(name, suffix)) >= (depth or 0):
            found[parts[-depth:] if depth else parts].append(name)
    return found


def _parts(name: str, suffix: bool = False) -> _Parts:
    # macOS spells an accent apart from its letter.
    name = posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))
    if has_audio_suffix(name) and not suffix:
        name = posixpath.splitext(name)[0]
    return tuple(name.split("/"))

"""Finding the same clips in two lists, which may spell their names differently."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from sed_aug.data.annotations.naming import has_audio_suffix

Value = TypeVar("Value")
_Spellings = Callable[[str], list[str]]


def paired(names: Iterable[str], others: Iterable[str]) -> dict[str, str]:
    """Each name's partner: the equal one, or else the only one that differs just in its audio
    suffix, or else the only one that also has folders more or fewer in front."""
    pairs: dict[str, str] = {}
    names, others = list(names), list(others)
    rounds = (_exact, _exact), (_stem, _stem), (_stem, _tails), (_tails, _stem)
    for ours, theirs in rounds:
        left, right = _by_spelling(names, ours), _by_spelling(others, theirs)
        fits = {
            (left[key][0], right[key][0])
            for key in left.keys() & right.keys()
            if len(left[key]) == len(right[key]) == 1
        }
        taken = set[str]()
        for name, other in sorted(fits, key=lambda pair: (-len("".join(pair)), pair)):
            if name not in pairs and other not in taken:
                pairs[name] = other
                taken.add(other)
        names = [name for name in names if name not in pairs]
        others = [other for other in others if other not in taken]
    return pairs


def looked_up(names: Iterable[str], values: Mapping[str, Value]) -> dict[str, Value]:
    return {name: values[other] for name, other in paired(names, values).items()}


def namesakes(names: Iterable[str], others: Iterable[str]) -> list[str]:
    """Those of `names` that one of `others` would stand for, with more folders in front."""
    stems = {stem for other in others for stem in _stem(other)}
    return [name for name in names if stems.intersection(_tails(name))]


def _by_spelling(names: list[str], spellings: _Spellings) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name in names:
        for spelling in spellings(name):
            found[spelling].append(name)
    return found


def _exact(name: str) -> list[str]:
    return [name]


def _stem(name: str) -> list[str]:
    # macOS spells an accent apart from its letter.
    name = posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))
    return [posixpath.splitext(name)[0] if has_audio_suffix(name) else name]


def _tails(name: str) -> list[str]:
    parts = _stem(name)[0].split("/")
    return ["/".join(parts[at:]) for at in range(1, len(parts))]

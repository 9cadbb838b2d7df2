"""Splitting recordings randomly into training, validation and test sets.

Copies, sites or days stay together, each split gets as many classes as possible, and adding a
recording moves few others.
"""

import hashlib
import math
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sed_aug import arguments
from sed_aug.data.checks import Problems
from sed_aug.data.corpus import SPLITS, Clip, Corpus
from sed_aug.data.identity import file_of, find_copies

_SIZE_TOLERANCE = 0.5  # a split can be this much smaller or larger than requested
_BACKGROUND = ""
_RARE_CLASS_PRIORITY = "train", "test", "val"  # the first splits get a rare class first


@dataclass(frozen=True)
class RandomlySplitCorpus(Corpus):
    """Keeps the arguments of `split_by_recording`, so that a run can split the clips again."""

    clips: Sequence[Clip] = field(repr=False)
    fractions: Mapping[str, float]
    seed: int
    groups: Sequence[Sequence[str]]
    split_by: str = "recording"
    group_of: Mapping[str, str] = field(default_factory=dict, repr=False)  # by `split_by`
    given: Mapping[str, Sequence[Clip]] = field(default_factory=dict, repr=False)  # other splits


def split_randomly(
    root: Path,
    classes: Sequence[str],
    clips: list[Clip],
    fractions: Mapping[str, float],
    seed: int,
    split_by: str,
    problems: Problems,
    names: Mapping[str, str] | None = None,
) -> RandomlySplitCorpus:
    """Split the files of `root`. `split_by` looks at the clips' ids, or at their `names`."""
    copies = find_copies((clip.id, file_of(clip)) for clip in clips)
    by_key = defaultdict(list)
    for clip in clips if split_by != "recording" else ():
        if (key := find_group((names or {}).get(clip.id, clip.id), split_by)) is None:
            message = f"split_by={split_by!r} finds nothing in the name of {file_of(clip).path}"
            problems.error("names without a group", message)
        by_key[key or ""].append(clip.id)
    groups = [*([name for name, _ in group] for group in copies), *by_key.values()]
    large = _find_large_groups(clips, by_key.values(), fractions)
    try:
        splits = split_by_recording(clips, fractions, seed, groups, dict.fromkeys(large, "train"))
    except ValueError as error:
        splits, message = {"train": clips}, str(error)
        if by_key:
            message = (
                f"split_by={split_by!r} makes the groups {', '.join(map(repr, [*by_key][:5]))}, "
                f"and at least {len(fractions) + 1} of them must hold labelled sounds"
            )
        if not problems.errors:  # fixing those may add enough recordings
            problems.error("too few recordings", f"{root}: {message}")
    group_of = {name: key for key, members in by_key.items() for name in members}
    return RandomlySplitCorpus(classes, splits, clips, fractions, seed, groups, split_by, group_of)


def _find_large_groups(
    clips: Sequence[Clip], groups: Iterable[list[str]], fractions: Mapping[str, float]
) -> list[str]:
    """Return the clips of groups that only training has room for, if smaller ones are left."""
    is_timed = any(clip.events for clip in clips)
    labelled = {clip.id for clip in clips if (clip.true_events if is_timed else clip.tags)}
    most = max(max(fractions.values(), default=1) * (1 + _SIZE_TOLERANCE) * len(clips), 1)
    by_size = sorted((group for group in groups if not labelled.isdisjoint(group)), key=len)
    return [name for group in by_size[len(fractions) :] if len(group) > most for name in group]


def find_group(name: str, split_by: str) -> str | None:
    """Return the folder of `name`, or what a pattern finds in its file's name or else its path."""
    folder, file = posixpath.split(name)
    if split_by == "folder":
        return folder
    try:
        pattern = re.compile(str(split_by))
    except re.error as error:
        raise ValueError(
            f"split_by must be recording, folder or a regular expression, got {split_by!r}: {error}"
        ) from None
    in_file = None if "/" in pattern.pattern else pattern.search(file)
    if not (found := in_file or pattern.search(name)):
        return None
    return " ".join(filter(None, found.groups())) or found[0] or None


def check_fractions(val: float, test: float) -> dict[str, float]:
    fractions = {
        "val": arguments.number("val_share", val, 0, 1),
        "test": arguments.number("test_share", test, 0, 1),
    }
    if sum(fractions.values()) >= 1:
        raise ValueError(f"val_share {val} and test_share {test} leave nothing to train on")
    return {split: fraction for split, fraction in fractions.items() if fraction}


def split_by_recording(
    clips: Sequence[Clip],
    fractions: Mapping[str, float],
    seed: int,
    groups: Iterable[Sequence[str]] = (),
    fixed: Mapping[str, str] | None = None,
    spread_classes: bool = True,
) -> dict[str, list[Clip]]:
    """Split clips by a hash of their names. The lowest go to "val", and the highest to "test".

    Every split gets a recording with events. Recordings without labels go to "train", and so do
    those with weak labels, unless no recording has an event.

    Args:
        groups: Lists of the ids of clips that must stay together, such as copies of a recording.
        fixed: The split of each clip that already has one, by id.
        spread_classes: Whether to move recordings afterwards to splits that lack their classes.
    """
    name_of = _name_groups(clips, groups)
    scored = ("strong",) if any(clip.events for clip in clips) else ("strong", "weak")
    classes: dict[str, set[str]] = defaultdict(set)
    settled = {name_of[name]: split for name, split in (fixed or {}).items()}
    for clip in clips:
        # A tagger is also scored on background, so that is spread like a class.
        tags = clip.true_tags or ((_BACKGROUND,) if "weak" in scored else ())
        classes[name_of[clip.id]].update(tags if clip.supervision in scored else ())
        if clip.supervision not in scored or (fixed or {}).get(clip.id) == "train":
            settled[name_of[clip.id]] = "train"
    hashes = {name: _hash_name(name, seed) for name in classes if name not in settled}
    distances = {
        "train": {name: abs(value - 0.5) for name, value in hashes.items()},
        "val": hashes,
        "test": {name: 1 - value for name, value in hashes.items()},
    }
    split_of = _assign_by_hash(classes, fractions, distances, settled)
    if spread_classes:
        in_order = {s: distances[s] for s in _RARE_CLASS_PRIORITY if s == "train" or s in fractions}
        _spread_classes(classes, in_order, split_of)
    splits = {
        split: [clip for clip in clips if split_of[name_of[clip.id]] == split]
        for split in SPLITS
        if split == "train" or split in fractions
    }
    labelled = {name for name in classes if classes[name] - {_BACKGROUND}}
    if not all(any(name_of[clip.id] in labelled for clip in each) for each in splits.values()):
        labels = "events" if scored == ("strong",) else "events or tags"
        raise ValueError(
            f"splitting into train, {' and '.join(fractions) or 'nothing else'} takes at least "
            f"{len(fractions) + 1} different recordings with {labels}, and there are "
            f"{len(labelled & hashes.keys())}. Add more, "
            "or cut a long one into several files"
        )
    return splits


def _name_groups(clips: Sequence[Clip], groups: Iterable[Sequence[str]]) -> dict[str, str]:
    """Map each id to the first name in its group. Groups that share a clip are one group."""
    members = {clip.id: [clip.id] for clip in clips}
    for group in groups:
        parts = {id(members[name]): members[name] for name in group}
        joined = [name for part in parts.values() for name in part]
        joined.sort()
        members.update(dict.fromkeys(joined, joined))
    return {name: group[0] for name, group in members.items()}


def _assign_by_hash(
    classes: Mapping[str, set[str]],
    fractions: Mapping[str, float],
    distances: Mapping[str, Mapping[str, float]],
    settled: Mapping[str, str],
) -> dict[str, str]:
    """Return the split of each recording. Each split takes the hashes that are nearest to it."""
    with_events = {name for name in classes if classes[name]}
    left = with_events - settled.keys()
    without_events = classes.keys() - with_events - settled.keys()
    taken = [split for name, split in settled.items() if name in with_events]
    waiting = {"train", *fractions} - set(taken)
    split_of = dict.fromkeys(classes, "train") | dict(settled)
    for split, fraction in fractions.items():
        waiting.discard(split)
        distance, present = distances[split], taken.count(split)
        expected = fraction * len(with_events)
        drawn = sum(distance[name] < fraction for name in left)
        count = min(present + drawn, math.ceil(expected * (1 + _SIZE_TOLERANCE)))
        count = max(count, math.ceil(expected * (1 - _SIZE_TOLERANCE)))
        count = max(min(count - present, len(left) - len(waiting)), 0)
        chosen = sorted(left, key=lambda name: (distance[name], name))[:count]
        left.difference_update(chosen)
        chosen += [name for name in without_events if distance[name] < fraction]
        split_of |= dict.fromkeys(chosen, split)
    return split_of


def _spread_classes(
    classes: Mapping[str, set[str]],
    distances: Mapping[str, Mapping[str, float]],
    split_of: dict[str, str],
) -> None:
    """Give each split of `distances` in turn its missing classes, if earlier splits keep them."""
    movable: dict[str, list[str]] = defaultdict(list)
    members: dict[tuple[str, str], set[str]] = defaultdict(set)  # by split and class
    for name, labels in classes.items():
        for label in labels:
            members[split_of[name], label].add(name)
            if name in distances["train"]:
                movable[label].append(name)

    def count_lost_classes(name: str) -> int:
        return sum(len(members[split_of[name], label]) == 1 for label in classes[name])

    def move_best(names: Iterable[str], split: str) -> None:
        def cost(name: str) -> tuple[int, int, int, float, str]:
            gained = sum(not members[split, label] for label in classes[name])
            untrained = count_lost_classes(name) if split_of[name] == "train" else 0
            return untrained, count_lost_classes(name), -gained, distances[split][name], name

        if (name := min(names, key=cost, default=None)) is not None:
            for label in classes[name]:
                members[split_of[name], label].remove(name)
                members[split, label].add(name)
            split_of[name] = split

    finished = []
    for split in distances:
        finished.append(split)
        for label in sorted(movable, key=lambda label: (len(movable[label]), label)):
            if not members[split, label]:
                spare = (
                    n
                    for n in movable[label]
                    if split_of[n] not in finished or not count_lost_classes(n)
                )
                move_best(spare, split)
        labelled = {name for name in classes if classes[name] - {_BACKGROUND}}
        with_events = [split_of[name] for name in labelled]
        if split not in with_events:  # it needs events, even if another split loses a class
            donors = {other for other in distances if with_events.count(other) > 1}
            move_best(
                (n for n in distances[split] if n in labelled and split_of[n] in donors), split
            )


def _hash_name(name: str, seed: int) -> float:
    """Return a number from 0 to 1 that ignores the suffix and the Unicode form of the name."""
    stem = unicodedata.normalize("NFC", posixpath.splitext(name)[0])
    digest = hashlib.sha256(f"{seed}:{stem}".encode(errors="replace")).digest()
    return int.from_bytes(digest[:6], "big") / 2**48

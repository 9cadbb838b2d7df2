"""Dividing clips into the groups that quotas count, and within which clips are mixed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sed_aug import arguments
from sed_aug.data.corpus import SUPERVISIONS, Clip


class Groups(NamedTuple):
    names: tuple[str, ...]  # of groups 0, 1, ...
    numbers: np.ndarray  # the group of each clip


def group_clips(clips: Sequence[Clip], quotas: Mapping[str, int] | None = None) -> Groups:
    """Groups 0, 1 and 2 are the strong, weak and unlabelled clips, unless `quotas` names sources.

    Then those sources come first, in the order of `quotas`, and are followed by each kind of
    labels that the remaining clips have. A quota of 0 keeps its number, so that leaving a source
    out does not change which clips an augmentation is applied to.
    """
    sources = [] if quotas is None else _named_sources(clips, quotas)
    own = [clip.source if clip.source in sources else clip.supervision for clip in clips]
    names = (*sources, *(kind for kind in SUPERVISIONS if kind in own or not sources))
    if sources and (forgotten := [name for name in names if name not in (quotas or {})]):
        clip = clips[own.index(forgotten[0])]
        raise ValueError(
            f"quotas has no count for the {clip.supervision} clips such as {clip.id}: add one for "
            f"{clip.source or clip.supervision!r}. A count of 0 leaves them out"
        )
    return Groups(names, np.array([names.index(name) for name in own], int))


def _named_sources(clips: Sequence[Clip], quotas: Mapping[str, int]) -> list[str]:
    """Checks `quotas`, and returns those of its keys that are not kinds of labels."""
    if not isinstance(quotas, Mapping):
        raise TypeError(
            f"quotas must map {', '.join(SUPERVISIONS)} or names of sources to counts, "
            f"got {quotas!r}"
        )
    kinds: dict[str, set[str]] = {}
    for clip in clips:
        if clip.source is not None:
            kinds.setdefault(clip.source, set()).add(clip.supervision)
    for name, quota in quotas.items():
        if name not in kinds and name not in SUPERVISIONS:
            choices = ", ".join(map(repr, dict.fromkeys([*kinds, *SUPERVISIONS])))
            raise ValueError(
                f"a key of quotas must be one of {choices}, got {name!r}. No training clip has "
                "that source; an entry of train gets one as in {name: NAME, labels: PATH}"
            )
        arguments.integer(f"quotas.{name}", quota, low=0)
        found = kinds.get(name, {name})
        if len(found) > 1:
            raise ValueError(
                f"the source {name!r} has {' and '.join(sorted(found))} clips, which cannot be "
                "mixed with each other: give each kind of labels its own name"
            )
        if name in SUPERVISIONS and name not in found:
            raise ValueError(f"the source {name!r} has {min(found)} clips: give it another name")
    if not any(quotas.values()):
        raise ValueError(f"quotas must ask for at least one clip, got {dict(quotas)}")
    return [name for name in quotas if name not in SUPERVISIONS]

"""Dealing recordings into splits, so that more recordings leave the earlier ones where they are."""

import hashlib
import math
import posixpath
import unicodedata
from collections.abc import Mapping, Sequence

from sed_aug import arguments
from sed_aug.data.corpus import SPLITS, Clip

_LEEWAY = 0.5  # a split may be this much smaller or larger than its share before any is moved


def checked_shares(val: float, test: float) -> dict[str, float]:
    shares = {
        "val": arguments.number("val_share", val, 0, 1),
        "test": arguments.number("test_share", test, 0, 1),
    }
    if sum(shares.values()) >= 1:
        raise ValueError(f"val_share {val} and test_share {test} leave nothing to train on")
    return {split: share for split, share in shares.items() if share}


def split_by_recording(
    clips: Sequence[Clip], shares: Mapping[str, float], seed: int
) -> dict[str, list[Clip]]:
    """Each name draws a lot from 0 to 1. The lowest go to "val" and the highest to "test".

    Every split gets a recording with events, and those without strong labels go to "train".
    """
    lots = {clip.id: _lot(clip.id, seed) for clip in clips if clip.supervision == "strong"}
    eventful = [clip.id for clip in clips if clip.true_events]
    if len(eventful) <= len(shares):
        raise ValueError(
            f"splitting into train, {' and '.join(shares) or 'nothing else'} takes at least "
            f"{len(shares) + 1} recordings with events, and there are {len(eventful)}. Add more, "
            "or cut a long one into several files"
        )
    left, split_of = set(eventful), dict[str, str]()
    quiet = lots.keys() - left
    for done, (split, share) in enumerate(shares.items()):
        distance = lots if split == "val" else {name: 1 - lot for name, lot in lots.items()}
        expected, drawn = share * len(eventful), sum(distance[name] < share for name in left)
        count = min(drawn, math.ceil(expected * (1 + _LEEWAY)))
        count = max(count, math.ceil(expected * (1 - _LEEWAY)))
        count = min(count, len(left) - (len(shares) - done))
        chosen = sorted(left, key=lambda name: (distance[name], name))[:count]
        left.difference_update(chosen)
        split_of |= dict.fromkeys([*chosen, *(n for n in quiet if distance[n] < share)], split)
    return {
        split: [clip for clip in clips if split_of.get(clip.id, "train") == split]
        for split in SPLITS
        if split == "train" or split in shares
    }


def _lot(name: str, seed: int) -> float:
    """The same after the audio is converted, or copied to a system that spells accents apart."""
    stem = unicodedata.normalize("NFC", posixpath.splitext(name)[0])
    digest = hashlib.sha256(f"{seed}:{stem}".encode(errors="replace")).digest()
    return int.from_bytes(digest[:6], "big") / 2**48

"""The labelled span of time that data sources produce and metrics score."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple


class Event(NamedTuple):
    """One sound of class `label`, from `onset` to `offset` in seconds."""

    onset: float
    offset: float
    label: str


def label_key(label: str) -> str:
    """Equal for labels that differ only in their Unicode form, width or a final full stop."""
    return re.sub(r"(?<=[^.\s])[.\u3002]$", "", unicodedata.normalize("NFKC", label))


def common_spellings(labels: Iterable[str], classes: Iterable[str] = ()) -> dict[str, str]:
    """The labels to respell, so that each class has one: as in `classes`, or else the plainest."""
    listed = dict.fromkeys(classes)
    others = sorted(set(labels) - {*listed}, key=lambda x: (x != label_key(x), len(x), x))
    chosen: dict[str, str] = {}
    for label in *listed, *others:
        chosen.setdefault(label_key(label), label)
    return {label: name for label in others if (name := chosen[label_key(label)]) != label}


def merge_overlaps(events: Iterable[Event]) -> list[Event]:
    """Joins the events of one class that overlap or touch. The result is ordered by onset."""
    merged: list[Event] = []
    latest: dict[str, int] = {}
    for onset, offset, label in sorted(events):
        at = latest.get(label)
        if at is None or onset > merged[at].offset:
            latest[label] = len(merged)
            merged.append(Event(onset, offset, label))
        elif offset > merged[at].offset:
            merged[at] = merged[at]._replace(offset=offset)
    return merged

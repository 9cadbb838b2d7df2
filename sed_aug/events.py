"""The labelled span of time that data sources produce and metrics score."""

from collections.abc import Iterable
from typing import NamedTuple


class Event(NamedTuple):
    """One sound of class `label`, from `onset` to `offset` in seconds."""

    onset: float
    offset: float
    label: str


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

"""The labelled span of time that data sources produce and metrics score."""

from typing import NamedTuple


class Event(NamedTuple):
    """One sound of class `label`, from `onset` to `offset` in seconds."""

    onset: float
    offset: float
    label: str

"""What every reader produces."""

import gc
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

COLUMNS = ("filename", "onset", "offset", "event_label")
WRONG_ROWS = "wrong rows"


class Row(NamedTuple):
    """An event, a weak label (no times) or a bare recording (no label either).

    Args:
        line: in the file at `path`; in a JAMS file, the event's number.
    """

    path: Path
    line: int
    filename: str
    onset: float = math.nan
    offset: float = math.nan
    event_label: str = ""
    confidence: float | None = None
    supervision: str = "strong"
    low_freq: float = math.nan
    high_freq: float = math.nan

    @property
    def place(self) -> str:
        return place(self.path, self.line)


# From all the fields at once: three times as fast as the constructor, which is written in Python.
new_row = partial(tuple.__new__, Row)


class NoEventTable(ValueError):
    """A file that is in none of the formats."""


class LookupTable(NoEventTable):
    """A table of names or durations, which lies beside label files."""


def place(path: Path, line: int) -> str:
    unit = "event" if path.suffix.lower() == ".jams" else "line"
    return f"{path}, {unit} {line}" if line else str(path)


def without(rows: list[Row], is_unwanted: Callable[[Row], bool]) -> list[Row]:
    """A recording that loses all its rows stays, as a clip with no event."""
    listed, kept = {row.filename for row in rows if not is_unwanted(row)}, []
    for row in rows:
        if not is_unwanted(row):
            kept.append(row)
        elif row.filename not in listed:
            listed.add(row.filename)
            kept.append(Row(*row[:3], supervision=row.supervision))
    return kept


@contextmanager
def in_bulk() -> Iterator[None]:
    """Pauses the cycle collector, which would spend half the time on rows that hold no cycle."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

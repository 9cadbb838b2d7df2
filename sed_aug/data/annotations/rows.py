"""What every reader produces."""

import gc
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

COLUMNS = ("filename", "onset", "offset", "event_label")
WRONG_ROWS, UNCLEAR_COLUMNS = "wrong rows", "unclear columns"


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


def as_table(rows: Sequence[Row], columns: Sequence[str]) -> pd.DataFrame:
    kinds = {"onset": float, "offset": float, "confidence": float, "line": int}
    kinds |= {"low_freq": float, "high_freq": float}
    return pd.DataFrame(
        {
            name: pd.Series([getattr(row, name) for row in rows], dtype=kinds.get(name, str))
            for name in columns
        }
    )

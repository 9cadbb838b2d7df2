"""A table's rows with their line numbers; `read_events` is the reader for most uses."""

from pathlib import Path

import pandas as pd

from sed_aug.data.annotations.reading import LabelReader
from sed_aug.data.annotations.rows import COLUMNS, as_table
from sed_aug.data.findings import gathered

__all__ = ["COLUMNS", "read_table"]


def read_table(path: str | Path) -> pd.DataFrame:
    """The table's four columns, and each row's `line` in the file."""
    with gathered() as findings:
        rows = LabelReader(findings).read(Path(path))
    return as_table(rows, [*COLUMNS, "line"])

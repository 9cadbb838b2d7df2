"""The tables that lie beside label files: class names and clip durations."""

from collections.abc import Mapping
from pathlib import Path
from statistics import mode

from sed_aug.data.annotations.columns import column_name
from sed_aug.data.annotations.layouts import headers_in
from sed_aug.data.annotations.rows import WRONG_ROWS, place
from sed_aug.data.annotations.text import (
    MAX_TABLE_BYTES,
    SEPARATORS,
    cells_of,
    head_of,
    opened,
    rows_of,
)
from sed_aug.data.annotations.values import Times, label_of, unguarded
from sed_aug.data.findings import gathered

Names = Mapping[str, str] | str | Path


def read_durations(path: str | Path) -> dict[str, float]:
    """Each recording's seconds, from a table with the columns `filename` and `duration`."""
    path, times = Path(path), Times()
    durations: dict[str, float] = {}
    with opened(path, MAX_TABLE_BYTES) as file, gathered() as findings:
        for skip, separator, header in headers_in(head_of(file)):  # noqa: B007
            if {"filename", "duration"} <= set(header):
                break
        else:
            raise ValueError(f"{path} has no header with filename and duration")
        for line, cells in rows_of(path, file, skip, separator):
            row = dict(zip(header, cells, strict=False))
            try:
                if len(cells) > len(header) or not (name := unguarded(row.get("filename", ""))):
                    raise ValueError("a row needs one filename and one duration")
                seconds = times.seconds("duration", row.get("duration", ""), line)
                if durations.setdefault(name, seconds) != seconds:
                    raise ValueError(f"{name} already has the duration {durations[name]}")
            except ValueError as error:
                if list(map(column_name, cells)) != header:
                    findings.error(WRONG_ROWS, f"{place(path, line)}: {error}")
        times.check_marks(path)
    return durations


def read_names(names: Names) -> dict[str, str]:
    """A map from labels to names, or a file whose first two columns are that, as in AudioSet."""
    if isinstance(names, Mapping):
        return {str(label): label_of(str(name)) for label, name in names.items()}
    path = Path(names)
    found: dict[str, str] = {}
    with opened(path, MAX_TABLE_BYTES) as file, gathered() as findings:
        head = [text for text in head_of(file) if text.strip(SEPARATORS)] or [""]
        widths = {each: [len(cells_of(text, each)) for text in head] for each in SEPARATORS[:-1]}
        separator = max(widths, key=lambda each: sum(width > 1 for width in widths[each]))
        width, columns = max(mode(widths[separator]), 2), slice(2)
        for line, cells in rows_of(path, file, 0, separator):
            if not found and len(cells) == 1:
                continue  # a title
            if list(map(column_name, cells[:3])) == ["index", "mid", "display_name"]:
                columns = slice(1, 3)
                continue
            label, name = (label_of(cell) for cell in [*cells, "", ""][columns])
            # More cells than usual mean a name with the separator in it.
            if not (label and name) or (len(cells) > width and separator != "\t"):
                findings.error(WRONG_ROWS, f"{place(path, line)}: expected a label and its name")
            elif found.setdefault(label, name) != name:
                message = f"{label} already has the name {found[label]!r}"
                findings.error(WRONG_ROWS, f"{place(path, line)}: {message}")
    if not found:
        raise ValueError(f"{path} holds no row with a label and its name")
    return found

"""The rows of DESED's and AudioSet's tables, DCASE's and TUT's lists and Audacity's tracks."""

import math
from functools import cache
from pathlib import Path

from sed_aug.data.annotations.columns import FOLDERS, column_name
from sed_aug.data.annotations.doubts import merged_recordings
from sed_aug.data.annotations.layouts import Layout
from sed_aug.data.annotations.naming import has_audio_suffix, looks_like_a_row
from sed_aug.data.annotations.rows import UNCLEAR_COLUMNS, WRONG_ROWS, Row, new_row, place
from sed_aug.data.annotations.text import Cells
from sed_aug.data.annotations.values import NO_VALUE, Times, is_number, label_of, number, unguarded
from sed_aug.data.findings import Findings

_FREQUENCY_ROW = "\\"  # Audacity puts a label's band on a row of its own


def strong_rows(
    path: Path, layout: Layout, table: Cells, recording: str, findings: Findings
) -> list[Row]:
    """`recording` is the filename where the table has no column for it."""
    at_name, at_confidence = layout.places.get("filename"), layout.places.get("confidence")
    at_onset, at_offset = layout.places["onset"], layout.places["offset"]
    at_label = layout.places.get("event_label")
    name_of, label_in, times = cache(filename_of), cache(label_of), Times()
    rows, confidences = [], Confidences(path, bool(layout.header), findings)
    unread = (at for at in range(len(layout.header)) if at not in layout.places.values())
    at_folder = next((at for at in unread if layout.header[at] in FOLDERS), None)
    no_band = math.nan, math.nan
    folders: dict[str, dict[str, int]] = {}
    for line, cells in table:
        try:
            full = cells if len(cells) == layout.width else padded(cells, layout)
            name = recording if at_name is None else name_of(full[at_name])
            if at_name is not None and at_folder is not None and (folder := full[at_folder]):
                folders.setdefault(name, {}).setdefault(folder, line)
            onset, offset = full[at_onset], full[at_offset]
            label = "" if at_label is None else label_in(full[at_label])
            if onset.lower() in NO_VALUE and {offset.lower(), label.lower()} <= NO_VALUE:
                if at_name is not None:
                    _require_name(name)
                rows.append(Row(path, line, name))
                continue
            if layout.has_durations:
                start = times.seconds("onset", onset, line)
                end = round(start + times.seconds("duration", offset, line), 9)
            else:
                start, end = times.span(onset, offset, line)
            label = label or layout.label
            if not label:
                raise ValueError("the event_label is empty")
            soft = None if at_confidence is None else confidences.read(full[at_confidence], line)
            rows.append(new_row((path, line, name, start, end, label, soft, "strong", *no_band)))
        except ValueError as error:
            if cells[0] == _FREQUENCY_ROW:
                low, high = (x if x >= 0 else math.nan for x in map(number, [*cells, "", ""][1:3]))
                rows[-1:] = [row._replace(low_freq=low, high_freq=high) for row in rows[-1:]]
            elif not is_header(cells, layout):
                findings.error(WRONG_ROWS, f"{place(path, line)}: {error}")
    times.check_marks(path)
    for doubt in merged_recordings(path, folders):
        findings.warn(UNCLEAR_COLUMNS, doubt)
    return confidences.settled(rows)


def untimed_rows(path: Path, layout: Layout, table: Cells, findings: Findings) -> list[Row]:
    """Of a weak table, one row for each label, or of an unlabelled one."""
    at_name, at_labels = layout.places["filename"], layout.places.get("event_label")
    rows = []
    for line, cells in table:
        if is_header(cells, layout):
            continue
        if layout.separator == "," and at_labels == layout.width - 1:  # a list typed unquoted
            cells = [*cells[:at_labels], ",".join(cells[at_labels:])]
        try:
            if len(cells) == 1:
                _require_name(cells[0])
            cells = padded(cells, layout)
            name = filename_of(cells[at_name])
        except ValueError as error:
            findings.error(WRONG_ROWS, f"{place(path, line)}: {error}")
            continue
        listed = "" if at_labels is None else unguarded(cells[at_labels])
        labels = dict.fromkeys(filter(None, (" ".join(part.split()) for part in listed.split(","))))
        rows += [
            Row(path, line, name, event_label=label, supervision=layout.kind)
            for label in labels or [""]
        ]
    return rows


class Confidences:
    """Reads soft labels. A named column may hold ratings instead, and is then left out."""

    def __init__(self, path: Path, named: bool, findings: Findings) -> None:
        self.path, self.named, self.findings = path, named, findings
        self.usable = True

    def read(self, cell: str, line: int) -> float:
        value = 1.0 if self.named and not cell else number(cell)
        if 0 <= value <= 1:
            return value
        fault = f"the confidence must be a number from 0 to 1, got {cell!r}"
        if not self.named:
            raise ValueError(fault)
        if self.usable:
            message = f"{place(self.path, line)}: {fault}, so the column is left out"
            self.findings.warn("confidences left out", message)
        self.usable = False
        return math.nan

    def settled(self, rows: list[Row]) -> list[Row]:
        return rows if self.usable else [row._replace(confidence=None) for row in rows]


def padded(cells: list[str], layout: Layout) -> list[str]:
    if len(cells) > layout.width:
        last = layout.width - 1
        ends_in_label = layout.places.get("event_label") == last
        if layout.separator == " " and ends_in_label and not any(map(is_number, cells[last:])):
            return [*cells[:last], " ".join(cells[last:])]
        raise ValueError(
            f"{len(cells)} fields under {layout.width} columns; quote a value that holds "
            "the separator"
        )
    return cells + [""] * (layout.width - len(cells))


def is_header(cells: list[str], layout: Layout) -> bool:
    """As in tables that were joined end to end."""
    names = map(column_name, cells)
    return len(cells) == len(layout.header) and all(map(str.__eq__, names, layout.header))


def filename_of(cell: str) -> str:
    if not cell:
        raise ValueError("the filename is empty")
    return unguarded(cell)


def _require_name(name: str) -> None:
    """A remark, or a row with another separator, must not pass for a clip with no event."""
    if looks_like_a_row(name):
        raise ValueError(f"{name[:80]!r} is one cell: separate the values as in the lines above")
    if name.startswith("#") and not has_audio_suffix(name):
        raise ValueError(f"{name[:80]!r} is a remark, which may stand only above the first row")

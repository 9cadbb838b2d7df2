"""The rows of Raven's selection tables."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from sed_aug.data.annotations.columns import NAMES, NO_LABELS, REMARKS, position
from sed_aug.data.annotations.delimited import Confidences, filename_of, is_header, padded
from sed_aug.data.annotations.doubts import not_taken
from sed_aug.data.annotations.layouts import Layout
from sed_aug.data.annotations.naming import has_audio_suffix
from sed_aug.data.annotations.rows import UNCLEAR_COLUMNS, WRONG_ROWS, Row, place
from sed_aug.data.annotations.text import Cells
from sed_aug.data.annotations.values import NO_VALUE, Times, is_number, label_of, number
from sed_aug.data.findings import Findings

_USUAL_LABELS = ("annotation", "species")
_RAVENS_COLUMN = re.compile(r"|selection|view|channel|confidence|(begin|end)_.*")
# A name that ends in brackets is a measurement and its unit, unless the column holds words.
_WORD = re.compile(r"(?!(n/?a|nan|inf|infinity)$)[^\W\d]", re.IGNORECASE)
_SAME_TIME = 1e-3  # Raven rounds File Offset more coarsely than Begin Time


def raven_rows(
    path: Path, layout: Layout, table: Cells, recording: str, findings: Findings
) -> list[Row]:
    """`recording` is the filename where the table names no file."""
    lines, records = [], []
    for line, cells in table:
        try:
            if not is_header(cells, layout):
                records.append(padded(cells, layout))
                lines.append(line)
        except ValueError as error:
            findings.error(WRONG_ROWS, f"{place(path, line)}: {error}")
    if not records:
        return []

    def column(*names: str) -> list[str]:
        at = position(path, layout.skip, layout.header, names)
        return [] if at is None else [cells[at] for cells in records]

    try:
        labels = column(_label_column(path, layout, records, findings))
    except ValueError:
        if not layout.label:
            raise
        labels = [""] * len(records)
    lows, highs, view = column("low_freq_(hz)"), column("high_freq_(hz)"), column("view")
    named = _files(column("begin_file"), column("begin_path")) or _typed_files(layout, records)
    files = named or [recording] * len(records)
    begins, ends = column("begin_time_(s)"), column("end_time_(s)")
    in_file, soft, selections = column("file_offset_(s)"), column("confidence"), column("selection")
    if not in_file and len(set(files) - {""}) > 1:
        raise ValueError(
            f"{place(path, layout.skip)}: the times run on through several files; add the "
            "measurement File Offset (s) in Raven"
        )
    if not selections:  # then equal times mean one selection only where views are listed
        selections = [""] * len(lines) if "view" in layout.header else list(map(str, lines))
    times, confidences = Times(), Confidences(path, True, findings)
    bands: dict[tuple[object, ...], tuple[float, float]] = {}
    views: dict[tuple[object, ...], list[Row]] = {}
    for at, line in enumerate(lines):
        try:
            onset, offset = times.span(begins[at], ends[at], line)
            start = times.seconds("file offset", in_file[at], line) if in_file else onset
            if abs(start - onset) > _SAME_TIME:
                if not named:
                    raise ValueError("the selection is in a later file; add Begin File in Raven")
                onset, offset = start, round(start + offset - onset, 9)
            name, confidence = filename_of(files[at]), soft and confidences.read(soft[at], line)
        except ValueError as error:
            findings.error(WRONG_ROWS, f"{place(path, line)}: {error}")
            continue
        row = Row(path, line, name, onset, offset, label_of(labels[at]) or layout.label)
        if lows and highs and not (view and view[at].startswith("Waveform")):
            bands[(selections[at], *row[2:5])] = number(lows[at]), number(highs[at])
        if isinstance(confidence, float):
            row = row._replace(confidence=confidence)
        views.setdefault((selections[at], *row[2:5]), []).append(row)
    times.check_marks(path)
    for line, first, last in zip(lines, column("begin_file"), column("end_file"), strict=False):
        if last not in ("", first):
            message = f"{place(path, line)}: only its part in {first} counts, not that in {last}"
            findings.warn("selections across two files", message)
    rows: list[Row] = []
    for key, same in views.items():
        if key in bands:
            same = [row._replace(low_freq=bands[key][0], high_freq=bands[key][1]) for row in same]
        by_label = {row.event_label: row for row in reversed(same) if row.event_label}
        rows += reversed(by_label.values())
        if not by_label:
            findings.error(WRONG_ROWS, f"{same[0].place}: the selection has no label")
    return confidences.settled(rows)


def _label_column(
    path: Path, layout: Layout, records: Sequence[list[str]], findings: Findings
) -> str:
    if "event_label" in layout.places:
        return layout.header[layout.places["event_label"]]
    own = {
        name: {cells[at] for cells in records} - {""}
        for at, name in enumerate(layout.header)
        if not _RAVENS_COLUMN.fullmatch(name) and at != layout.places.get("filename")
        if not name.endswith(")") or any(_WORD.match(cells[at]) for cells in records)
    }
    usual = [name for name in _USUAL_LABELS if own.get(name)]
    texts = [
        name
        for name, cells in own.items()
        if name not in NO_LABELS or len(own) == 1
        if not all(is_number(cell) or cell.lower() in NO_VALUE for cell in cells)
    ] or [name for name in NAMES["event_label"] if own.get(name)]
    if len(usual) > 1:
        findings.warn(UNCLEAR_COLUMNS, f"{place(path, layout.skip)}: {not_taken(*usual)}")
    if usual:
        return usual[0]
    # Remarks may be the only text where the labels are numbers, or have not been typed yet.
    if len(texts) == 1 and (texts[0] not in REMARKS or len(own) == 1):
        return texts[0]
    choices = ", ".join(name for name in own if own[name])
    cause = f"set label_column to one of {choices}" if choices else "none holds any"
    raise ValueError(f"{place(path, layout.skip)}: the labels' column is unclear: {cause}")


def _typed_files(layout: Layout, records: Sequence[list[str]]) -> list[str]:
    """A column of the labeller's own, unless it is just one title for the recording."""
    at = layout.places.get("filename")
    names = [] if at is None else [cells[at] for cells in records]
    return names if len(set(names) - {""}) > 1 or all(map(has_audio_suffix, names)) else []


def _files(names: list[str], paths: list[str]) -> list[str]:
    """Paths are those of the labeller's machine, so only the part that differs is kept."""
    spelt = {path: PureWindowsPath(path).as_posix().lstrip("/") for path in set(paths) - {""}}
    if len(set(names) - {""}) >= len(spelt):
        return names
    shared = posixpath.commonpath([posixpath.dirname(path) for path in spelt.values()])
    return [spelt.get(path, "").removeprefix(shared).lstrip("/") for path in paths]

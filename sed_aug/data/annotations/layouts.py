"""Telling from its first lines which kind of table a file is, and where its columns are."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sed_aug.data.annotations.naming import has_audio_suffix
from sed_aug.data.annotations.rows import COLUMNS, LookupTable, NoEventTable
from sed_aug.data.annotations.text import SEPARATORS, cells_of
from sed_aug.data.annotations.values import is_number

_LINES_ABOVE_HEADER = 50
# Each column's names, the preferred one first.
_NAMES = {
    "filename": ("filename", "segment_id", "audio_filename", "audiofilename", "file", "fname"),
    "onset": ("onset", "start_time_seconds", "onset_(s)", "start_(s)", "start_time", "start"),
    "offset": ("offset", "end_time_seconds", "offset_(s)", "end_(s)", "end_time", "end"),
    "event_label": ("event_label", "event_labels", "label", "labels", "class", "species"),
    "confidence": ("confidence",),
}
_REMARKS = {"", "note", "notes", "remark", "remarks", "comment", "comments"}
_HEADER_WORD = re.compile("file|fname|segment|onset|start|begin", re.IGNORECASE)
_AUDIOSET_ID = re.compile(r"/[mgt]/\w+\W")
_TWO_TIMES = re.compile(r"\s*\d[\d.,]*[\s;,|]+\d")
_EVENT = ("onset", "offset", "event_label")


@dataclass(frozen=True)
class Layout:
    """Where a table's values are.

    Args:
        kind: "strong", "weak", "unlabelled" or "raven".
        skip: the lines above the first row.
        header: the columns' names as `column_name` spells them; empty for a bare list.
        places: the position of each of `COLUMNS` and "confidence" that the table has.
    """

    kind: str
    separator: str
    skip: int
    width: int
    header: list[str]
    places: dict[str, int]


def column_name(cell: str) -> str:
    name = re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", cell).lower().strip("\ufeff "))
    return re.sub(r"_*\(", "_(", name).replace("file_name", "filename")


def layout_of(path: Path, head: Sequence[str], label_column: str | None) -> Layout:
    headers = list(headers_in(head))
    tests: list[tuple[str, Callable[[set[str]], bool]]] = [
        ("strong", lambda names: set(COLUMNS) <= names),
        ("raven", lambda names: {"begin_time_(s)", "end_time_(s)"} <= names),
        ("strong", lambda names: _has(names, "onset") and _has(names, "offset")),
        ("durations", lambda names: _only(names - {"duration"}, "filename") and len(names) > 1),
        ("weak", lambda names: _only(names - {"duration"}, "filename", "event_label")),
        ("unlabelled", lambda names: _only(names, "filename")),
    ]
    for kind, test in tests:
        for line, separator, header in headers:
            if test(set(header) - _REMARKS):
                layout = _headed(path, kind, line, separator, header, label_column)
                return _with_filenames(layout, head) if kind == "strong" else layout
    return _bare(path, head)


def headers_in(head: Sequence[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Each way to read one of the first lines as a header: line, separator and names."""
    for line, text in enumerate(head[: _LINES_ABOVE_HEADER + 1], start=1):
        if _HEADER_WORD.search(text):
            for separator in SEPARATORS:
                yield line, separator, [column_name(cell) for cell in cells_of(text, separator)]


def position(path: Path, line: int, header: list[str], names: Sequence[str]) -> int | None:
    """Of the first of `names` that the header has."""
    for name in names:
        if header.count(name) > 1:
            raise ValueError(f"{path}, line {line}: two columns are named {name}")
        if name in header:
            return header.index(name)
    return None


def _has(names: set[str], column: str) -> bool:
    return not names.isdisjoint(_NAMES[column])


def _only(names: set[str], *columns: str) -> bool:
    """A further column might hold times, which must not be dropped in silence."""
    return len(names) == len(columns) and all(_has(names, column) for column in columns)


def _headed(
    path: Path, kind: str, line: int, separator: str, header: list[str], label_column: str | None
) -> Layout:
    if kind == "durations":
        raise LookupTable(f"{path} lists durations and no events: read it with read_durations")
    names: dict[str, Sequence[str]] = dict(_NAMES)
    if kind == "raven":
        names |= {"onset": ["begin_time_(s)"], "offset": ["end_time_(s)"], "event_label": []}
    if label_column is not None and column_name(label_column) in header:
        names["event_label"] = [column_name(label_column)]
    elif label_column is not None and kind == "raven":
        raise ValueError(
            f"{path}, line {line}: no column is named {label_column!r}, only {', '.join(header)}"
        )
    found = {column: position(path, line, header, each) for column, each in names.items()}
    places = {column: at for column, at in found.items() if at is not None}
    if kind == "strong" and "event_label" not in places:
        raise ValueError(
            f"{path}, line {line}: no column is named {label_column or 'event_label'}; "
            f"set label_column to one of {', '.join(header[:12])}"
        )
    return Layout(kind, separator, line, len(header), header, places)


def _with_filenames(layout: Layout, head: Sequence[str]) -> Layout:
    """Finds recordings under any heading, whose events would otherwise all go to one."""
    if "filename" not in layout.places:
        first = next((text for text in head[layout.skip :] if text.strip(SEPARATORS)), "")
        for at, cell in enumerate(cells_of(first, layout.separator)[: layout.width]):
            if has_audio_suffix(cell) and at not in layout.places.values():
                return replace(layout, places=layout.places | {"filename": at})
    return layout


def _bare(path: Path, head: Sequence[str]) -> Layout:
    """A list with no header, whose first event shows the columns."""
    filled = [(line, text) for line, text in enumerate(head, 1) if text.strip(SEPARATORS)]
    if not filled:
        return Layout("strong", "\t", 0, 3, [], {name: at for at, name in enumerate(_EVENT)})
    start = filled[0][1].strip()
    if _AUDIOSET_ID.match(start):
        raise LookupTable(f"{path} maps ids to names and holds no events: pass it as names=")
    for index, (line, text) in enumerate(filled):
        for separator in SEPARATORS:
            if columns := _bare_columns(cells_of(text, separator)):
                first = _first_row(path, filled[:index], separator) or line
                places = {name: at for at, name in enumerate(columns) if name}
                return Layout("strong", separator, first - 1, len(columns), [], places)
    raise NoEventTable(
        f"{path}, line {filled[0][0]}: there is no header with {', '.join(COLUMNS)} or Raven's "
        f"columns, and no row of onset, offset and label; it starts with {start[:80]!r}"
    )


def _bare_columns(cells: list[str]) -> tuple[str, ...] | None:
    shape = "".join("n" if is_number(cell) else "t" for cell in cells[:8])
    soft = ("confidence",)
    if re.fullmatch("nn.?|nn..", shape):
        return _EVENT + soft * (len(shape) == 4)
    if re.fullmatch("t.nn...|ttnn.{1,2}", shape):  # TUT: path, scene, event, source, recording
        return ("filename", "", *_EVENT, "", "")
    if re.fullmatch("tnn.n?", shape):
        return ("filename", *_EVENT) + soft * (len(shape) == 5)
    return None


def _first_row(path: Path, above: Sequence[tuple[int, str]], separator: str) -> int | None:
    """Of the lines above the first event, the first that is no title."""
    for line, text in above:
        cells = cells_of(text, separator)
        if line > _LINES_ABOVE_HEADER or has_audio_suffix(cells[0]) or _TWO_TIMES.match(text):
            return line
        if len(cells) > 2 and any(map(is_number, cells[:2])) and separator != " ":
            return line
        if len(cells) > 2 and (separator != " " or _HEADER_WORD.search(text)):
            raise ValueError(
                f"{path}, line {line}: {text.strip()[:80]!r} is no known header; name the "
                f"columns {', '.join(COLUMNS)}, with times in seconds"
            )
    return None

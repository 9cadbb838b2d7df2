"""Telling from its first lines which kind of table a file is, and where its columns are."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sed_aug.data.annotations.columns import (
    NAMES,
    RECORDING,
    REMARKS,
    column_name,
    has,
    has_only,
    matching_times,
    position,
)
from sed_aug.data.annotations.naming import has_audio_suffix
from sed_aug.data.annotations.rows import COLUMNS, LookupTable, NoEventTable
from sed_aug.data.annotations.text import SEPARATORS, cells_of
from sed_aug.data.annotations.values import is_number, number

_LINES_ABOVE_HEADER = 50
_MARKS = SEPARATORS.replace(" ", "")
_HEADER_WORD = re.compile("file|fname|segment|onset|start|begin", re.IGNORECASE)
_AUDIOSET_ID = re.compile(r"/[mgt]/\w+\W")
_TWO_TIMES = re.compile(r"\s*(\d[\d.,]*[\s;,|]+|\d+[.,]\d+([\u2013-]| ?(s|sec)\W+))\d")
_FINE_TIME = re.compile(r"\d*[.,:]\d[\d.,:]*")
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
    label: str = ""
    has_durations: bool = False


def named_layout(path: Path, head: Sequence[str], columns: Mapping[str, str | int]) -> Layout:
    """Of a table whose columns the caller names, by header or by position."""
    named = {column_name(each) for each in columns.values() if isinstance(each, str)}
    for line, text in enumerate(head[: _LINES_ABOVE_HEADER + 1], start=1):
        for separator in SEPARATORS:
            cells = cells_of(text, separator)
            header = [column_name(cell) for cell in cells]
            if len(cells) < 2 or not named <= set(header):
                continue
            places = {
                name.replace("duration", "offset"): (
                    header.index(column_name(at)) if isinstance(at, str) else at
                )
                for name, at in columns.items()
            }
            kind = "strong" if "onset" in places else "weak"
            width = max(len(cells), max(places.values()) + 1)
            if not named and is_number([*cells, *[""] * width][places.get("onset", 0)]):
                line, header = line - 1, []
            return Layout(kind, separator, line, width, header, places, "", "duration" in columns)
    raise ValueError(f"{path} has no header with the columns {', '.join(sorted(named))}")


def layout_of(path: Path, head: Sequence[str], label_column: str | None, label: str) -> Layout:
    headers = [each for each in headers_in(head) if not _is_title(head, each[0])]
    aside = {"duration", column_name(label_column or "")}
    tests: list[tuple[str, Callable[[set[str]], bool]]] = [
        ("strong", lambda names: set(COLUMNS) <= names),
        ("raven", lambda names: {"begin_time_(s)", "end_time_(s)"} <= names),
        ("strong", lambda names: has(names, "onset") and has(names, "offset")),
        ("durations", lambda names: has_only(names - {"duration"}, "filename") and len(names) > 1),
        ("unlabelled", lambda names: has_only(names, "filename")),
        ("weak", lambda names: has_only(names - aside, "filename", "event_label")),
        ("weak", lambda names: has_only(names - aside, "filename")),
    ]
    for kind, test in tests:
        for line, separator, header in headers:
            if test(set(header) - REMARKS):
                layout = _headed(path, kind, line, separator, header, label_column)
                if kind == "strong" and "event_label" not in layout.places and not label:
                    raise ValueError(
                        f"{path}, line {line}: no column is named {label_column or 'event_label'}; "
                        f"set label_column to one of {', '.join(header[:12])}"
                    )
                return _with_filenames(layout, head) if "onset" in layout.places else layout
    return _bare(path, head)


def headers_in(head: Sequence[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Each way to read one of the first lines as a header: line, separator and names."""
    for line, text in enumerate(head[: _LINES_ABOVE_HEADER + 1], start=1):
        if _HEADER_WORD.search(text):
            for separator in SEPARATORS:
                yield line, separator, [column_name(cell) for cell in cells_of(text, separator)]


def _is_title(head: Sequence[str], line: int) -> bool:
    """Words such as "Start and end of calls", above a table that has another separator."""
    words = head[line - 1].strip(SEPARATORS)
    if {*COLUMNS} <= {*words.lower().split()} or any(each in words for each in _MARKS):
        return False
    below = _next_filled(head, line)
    return any(
        _bare_columns(cells) or (len(cells) > 1 and has({*map(column_name, cells)}, "onset"))
        for cells in (cells_of(below, separator) for separator in _MARKS)
    )


def _next_filled(head: Sequence[str], line: int) -> str:
    return next((text for text in head[line:] if text.strip(SEPARATORS)), "")


def _headed(
    path: Path, kind: str, line: int, separator: str, header: list[str], label_column: str | None
) -> Layout:
    if kind == "durations":
        raise LookupTable(f"{path} lists durations and no events: read it with read_durations")
    if {"segment_id", "present"} <= set(header):
        raise LookupTable(f"{path} lists AudioSet's frames, absent classes too, and no events")
    names: dict[str, Sequence[str]] = dict(NAMES)
    if kind == "raven":
        names |= {"onset": ["begin_time_(s)"], "offset": ["end_time_(s)"], "event_label": []}
    # The name may be meant for other files, if this one has no column to choose.
    further = set(header).difference(REMARKS, *NAMES.values(), ["duration"])
    choice = kind == "raven" or further or len(set(header) & set(NAMES["event_label"])) > 1
    if label_column is not None and column_name(label_column) in header:
        names["event_label"] = [column_name(label_column)]
    elif label_column is not None and choice:
        raise ValueError(
            f"{path}, line {line}: no column is named {label_column!r}, only {', '.join(header)}"
        )
    found = {column: position(path, line, header, each) for column, each in names.items()}
    places = {column: at for column, at in found.items() if at is not None}
    if kind == "strong":
        times = matching_times(header, places["onset"], places["offset"])
        places["onset"], places["offset"] = times
    return Layout(kind, separator, line, len(header), header, places)


def _with_filenames(layout: Layout, head: Sequence[str]) -> Layout:
    """Finds recordings under any heading, whose events would otherwise all go to one."""
    first = cells_of(_next_filled(head, layout.skip), layout.separator)
    free = {
        at: name
        for at, name in enumerate(layout.header)
        if at not in layout.places.values() and name not in REMARKS - {""}
    }
    found = [at for at in free if at < len(first) and has_audio_suffix(first[at])]
    found += [at for at, name in free.items() if RECORDING.fullmatch(name)]
    return replace(layout, places={"filename": found[0]} | layout.places) if found else layout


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
            if columns := _bare_columns(cells_of(text, separator), in_words=separator == " "):
                first = _first_row(path, filled[:index], separator, columns) or line
                places = {name: at for at, name in enumerate(columns) if name}
                return Layout("strong", separator, first - 1, len(columns), [], places)
    raise NoEventTable(
        f"{path}, line {filled[0][0]}: there is no header with {', '.join(COLUMNS)} or Raven's "
        f"columns, and no row of onset and offset in seconds and a label; it starts with "
        f"{start[:80]!r}"
    )


def _bare_columns(cells: list[str], in_words: bool = False) -> tuple[str, ...] | None:
    shape = "".join("n" if is_number(cell) else "t" for cell in cells[:8])
    if in_words:
        shape = re.sub("^(t?nnt)t+$", r"\1", shape)  # a label of several words
    soft = ("confidence",)
    if re.fullmatch("nn.?|nn..", shape):
        return _EVENT + soft * (len(shape) == 4)
    if shape == "ttnnn" and 0 < number(cells[4]) < 1:  # a score, and so no label
        return None
    if re.fullmatch("t.nn...|ttnn.{1,2}", shape):  # TUT: path, scene, event, source, recording
        return ("filename", "", *_EVENT, "", "")
    if re.fullmatch("tnn.n?", shape):
        return ("filename", *_EVENT) + soft * (len(shape) == 5)
    return None


def _first_row(
    path: Path, above: Sequence[tuple[int, str]], separator: str, columns: Sequence[str]
) -> int | None:
    """Of the lines above the first event, the first that is no title."""
    for line, text in above:
        cells = cells_of(text, separator)
        named = has_audio_suffix(cells[0]) and ("filename" in columns or len(cells) > 2)
        if line > _LINES_ABOVE_HEADER or named or _TWO_TIMES.match(text):
            return line
        # A row with a slip in it must be reported, and so cannot pass for a title.
        times = [
            bool(_FINE_TIME.fullmatch(cell)) or (separator != " " and is_number(cell))
            for cell in cells[:2]
        ]
        if any(times[: len(cells) - 1]):
            return line
        if len(cells) > 2 and (separator != " " or _HEADER_WORD.search(text)):
            raise ValueError(
                f"{path}, line {line}: {text.strip()[:80]!r} is no known header; name the "
                f"columns {', '.join(COLUMNS)}, with times in seconds"
            )
    return None

"""Reading tables of events with DESED's columns."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from sed_aug.data.corpus import raise_problems

COLUMNS = ("filename", "onset", "offset", "event_label")
_SEPARATORS = "\t;,| "
_LINES_ABOVE_HEADER = 50
_NO_VALUE = {"", "na", "nan"}  # as R and pandas write a clip with no event
_GROUPED_THOUSANDS = re.compile(r"\d{1,3}(([, ]\d{3})+\.|([. ]\d{3})+,)\d+")


def read_table(path: str | Path) -> pd.DataFrame:
    """The table's four columns, and each row's `line` in the file.

    A clip with no event has NaN times and an empty label.
    """
    try:
        lines = io.StringIO(Path(path).read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8 ({error})") from None
    header_line, separator, header = _find_header(path, lines)
    rows, problems = [], []
    first_line_with: dict[str, int] = {}
    for line, cells in _rows(path, lines, header_line, separator):
        if [_column_name(cell) for cell in cells] == header:
            continue  # tables that were joined end to end
        try:
            filename, onset, offset, label = _fields(cells, header)
            rows.append((filename, *_event(onset, offset, label), line))
        except ValueError as error:
            problems.append(f"{path}, line {line}: {error}")
            continue
        for mark in _decimal_mark(onset) + _decimal_mark(offset):
            first_line_with.setdefault(mark, line)
    if len(first_line_with) == 2:
        problems.append(
            f"{path}, line {first_line_with[',']}: a time has a comma, but one on line "
            f"{first_line_with['.']} has a point, so one of them may mark thousands"
        )
    raise_problems(problems)
    return pd.DataFrame(rows, columns=[*COLUMNS, "line"])


def _find_header(path: str | Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for line, text in enumerate(lines[: _LINES_ABOVE_HEADER + 1], start=1):
        for separator in _SEPARATORS:
            for _, cells in _rows(path, [text], 0, separator, strict=False):
                header = [_column_name(cell) for cell in cells]
                if set(COLUMNS) <= set(header):
                    if twice := [name for name in COLUMNS if header.count(name) > 1]:
                        raise ValueError(f"{path}, line {line}: two columns are named {twice[0]}")
                    return line, separator, header
    start = next((text.strip()[:80] for text in lines if text.strip()), "")
    raise ValueError(f"{path} has no header with {', '.join(COLUMNS)}; it starts with {start!r}")


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower()).replace("file_name", "filename")


def _rows(
    path: str | Path, lines: list[str], skip: int, separator: str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each non-empty row's line number and its cells, less the empty ones at its end."""
    reader = csv.reader(lines[skip:], delimiter=separator, skipinitialspace=True, strict=strict)
    line = skip + 1
    try:
        for cells in reader:
            if strict and skip + reader.line_num > line:
                raise csv.Error("a value runs on into the next line")
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: {error}; is a quote left open?") from None


def _fields(cells: list[str], header: list[str]) -> list[str]:
    if len(cells) > len(header):
        raise ValueError(
            f"{len(cells)} fields under {len(header)} columns; quote a value that holds "
            "the separator"
        )
    row = dict(zip(header, cells, strict=False))
    if not row.get("filename"):
        raise ValueError("the filename is empty")
    return [row.get(name, "") for name in COLUMNS]


def _event(onset: str, offset: str, label: str) -> tuple[float, float, str]:
    if {onset.lower(), offset.lower(), label.lower()} <= _NO_VALUE:
        return math.nan, math.nan, ""
    start, end = _seconds("onset", onset), _seconds("offset", offset)
    if not label:
        raise ValueError("the event_label is empty")
    if end < start:
        raise ValueError(f"the offset {offset} is before its onset {onset}")
    return start, end, " ".join(label.split())


def _decimal_mark(text: str) -> str:
    return "".join(re.findall("[.,]", text)[-1:])


def _seconds(name: str, text: str) -> float:
    plain = unicodedata.normalize("NFKC", text)
    if _GROUPED_THOUSANDS.fullmatch(plain):
        plain = re.sub(r"\D(?=.*\D)", "", plain)
    try:
        seconds = float(plain.replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"the {name} must be a number of seconds from 0 up, got {text!r}")
    return seconds

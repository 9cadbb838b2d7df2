"""Reading a table of scores for whole clips: a column of filenames, and one for each class."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sed_aug.data.annotations import cells as text
from sed_aug.data.annotations.cells import SplitLine, column_key, locate, open_text, parse_label
from sed_aug.data.annotations.formats import REMARKS, USUAL_HEADERS
from sed_aug.data.annotations.tables import parse_filename

_NAME_HEADERS = USUAL_HEADERS["filename"]
_LABEL_HEADERS = {"category"}.union(
    *(USUAL_HEADERS[key] for key in ("onset", "event_label", "confidence"))
)
# pandas and R write the numbers of the rows under an empty header.
_NOT_CLASSES = {"", "unnamed:_0", "duration", "fold", "split", *REMARKS}


class ClipScoreTable(NamedTuple):
    scores: dict[str, np.ndarray]  # by clip, with one number for each class
    classes: list[str]


def has_clip_scores(path: Path) -> bool:
    """Whether a table has filenames and numbers, and no column that labels or events have."""
    if not path.is_file():
        return False
    with open_text(path, max_bytes=None) as file:
        head = text.read_head(file)
    if not (header := _find_header(head)):
        return False
    keys = [*map(column_key, header.cells)]
    columns = [at for at, key in enumerate(keys) if key not in {*_NAME_HEADERS, *_NOT_CLASSES}]
    rows = (line.cells for line in text.split_lines(head[header.number :], header.separator))
    numbers = ([_parse_percent(row[at]) for at in columns if row[at:]] for row in rows)
    has_scores = any(row and not np.isnan(row).any() for row in numbers)
    return has_scores and _LABEL_HEADERS.isdisjoint(keys)


def read_clip_scores(path: Path, classes: list[str] | None = None) -> ClipScoreTable:
    """`classes` are the names that are known to be classes, whatever they look like."""
    with open_text(path) as file:
        if not (header := _find_header(text.read_head(file))):
            raise ValueError(f"{path} has no header with filename and the classes")
        keys, titles = [*map(column_key, header.cells)], [*map(parse_label, header.cells)]
        at_name = next(keys.index(key) for key in _NAME_HEADERS if key in keys)
        columns = [
            at
            for at, key in enumerate(keys)
            if at != at_name and (titles[at] in classes if classes else key not in _NOT_CLASSES)
        ]
        table = ClipScoreTable({}, [titles[at] for at in columns])
        if not columns or len(set(table.classes)) < len(columns):
            raise ValueError(f"{locate(path, header.number)}: the header must name each class once")
        for line, cells in text.read_cells(path, file, header.number, header.separator):
            if cells == header.cells:  # tables that were joined end to end repeat their header
                continue
            try:
                if len(cells) > len(keys):
                    raise ValueError(f"there are {len(cells)} fields under {len(keys)} columns")
                cells += [""] * (len(keys) - len(cells))
                scores = np.array([_parse_score(cells[at], titles[at]) for at in columns])
                name = parse_filename(cells[at_name])
                if (table.scores.setdefault(name, scores) != scores).any():
                    raise ValueError(f"{name} already has other scores: give each clip one row")
            except ValueError as error:
                raise ValueError(f"{locate(path, line)}: {error}") from None
    return table


def _parse_score(cell: str, title: str) -> float:
    if math.isnan(score := _parse_percent(cell)):
        raise ValueError(
            f"the score of {title} must be a number, got {cell[:80]!r}. If {title} is not a class, "
            "remove its column"
        )
    return score


def _parse_percent(cell: str) -> float:
    return text.parse_number(cell.removesuffix("%")) / (100 if cell.endswith("%") else 1)


def _find_header(head: list[str]) -> SplitLine | None:
    for line in text.split_lines(head, text.SEPARATORS):
        if line.cells[1:] and any(column_key(cell) in _NAME_HEADERS for cell in line.cells):
            return line
    return None

"""From a text file to rows of cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

from sed_aug.data.annotations.rows import NoEventTable

MAX_TABLE_BYTES = 512 << 20
MAX_LINES = 10_000_000
SEPARATORS = "\t;,| "
QUOTED = re.compile(r'"(?:[^"]|"")*"')

_HEAD_CHARACTERS = 1 << 16

Cells = Iterator[tuple[int, list[str]]]


@contextmanager
def opened(path: Path, most_bytes: int) -> Iterator[TextIO]:
    if not path.exists():
        raise FileNotFoundError(f"there is no label file {path}")
    if (size := path.stat().st_size) > most_bytes:
        raise ValueError(
            f"{path} has {size >> 20} MB, and the limit for such a file is {most_bytes >> 20} MB"
        )
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise NoEventTable(f"{path} is not UTF-8 text: save it as UTF-8 ({error})") from None


def head_of(file: TextIO) -> list[str]:
    """The first lines, which decide the format, at a cost that the file's size does not change."""
    text = file.read(_HEAD_CHARACTERS)
    file.seek(0)
    lines = text.split("\n")
    return lines[:-1] if len(text) == _HEAD_CHARACTERS and len(lines) > 1 else lines


def cells_of(text: str, separator: str) -> list[str]:
    """Of one line, which may be a title with any quotes."""
    text = text.replace("\0", "\ufffd")  # Python 3.10's csv raises on NUL
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    return _trimmed(cells)


def rows_of(path: Path, file: TextIO, skip: int, separator: str, literal: bool = False) -> Cells:
    """Each non-empty row's line number and its cells, less the empty ones at its end.

    Args:
        literal: a quote is plain text unless it wraps a whole cell, as Audacity and Raven write.
    """
    lines = islice(file, skip, MAX_LINES)
    split = _literal(lines) if literal and separator == "\t" else _quoted(lines, separator)
    line = skip
    try:
        for line, cells in enumerate(split, skip + 1):
            if cells := _trimmed(cells):
                yield line, cells
    except csv.Error as error:
        raise ValueError(f"{path}, line {line + 1}: {error}; is a quote left open?") from None
    if file.readline(1):
        raise ValueError(f"{path} has more than {MAX_LINES:,} lines, which is the limit")


def _quoted(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    for count, cells in enumerate(reader, 1):
        if reader.line_num > count:
            raise csv.Error("a value runs on into the next line")
        yield cells


def _literal(lines: Iterable[str]) -> Iterator[list[str]]:
    for text in lines:
        cells = text.split("\t")
        yield [_unquoted(cell.strip()) for cell in cells] if '"' in text else cells


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if QUOTED.fullmatch(cell) else cell


def _trimmed(cells: list[str]) -> list[str]:
    cells = list(map(str.strip, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells

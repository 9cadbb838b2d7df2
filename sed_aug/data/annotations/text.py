"""From a text file to rows of cells."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from sed_aug.data.annotations.rows import NoEventTable

MAX_TABLE_BYTES = 512 << 20
MAX_LINES = 10_000_000
SEPARATORS = "\t;,| "
QUOTED = re.compile(r'"(?:[^"]|"")*"')

_HEAD_CHARACTERS = 1 << 16
_FENCES = ("```", "~~~")  # around a table that was copied from Markdown

Cells = Iterator[tuple[int, list[str]]]


class Line(NamedTuple):
    number: int
    separator: str
    cells: list[str]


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
            if size > MAX_LINES:
                count = 0
                for text in iter(partial(file.read, _HEAD_CHARACTERS), ""):
                    if (count := count + text.count("\n")) + (text[-1] != "\n") > MAX_LINES:
                        raise ValueError(f"{path} has more than {MAX_LINES:,} lines, the limit")
                file.seek(0)
            yield file
    except UnicodeDecodeError as error:
        raise NoEventTable(f"{path} is not UTF-8 text: save it as UTF-8 ({error})") from None


def head_of(file: TextIO) -> list[str]:
    """The first lines, which decide the format, at a cost that the file's size does not change."""
    text = file.read(_HEAD_CHARACTERS)
    file.seek(0)
    lines = ["" if line.startswith(_FENCES) else line for line in text.split("\n")]
    return lines[:-1] if len(text) == _HEAD_CHARACTERS and len(lines) > 1 else lines


def cells_of(text: str, separator: str) -> list[str]:
    """Of one line, which may be a title with any quotes."""
    text = text.replace("\0", "\ufffd")  # Python 3.10's csv raises on NUL
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    return _trimmed(cells)


def split_lines(lines: Iterable[str], separators: str) -> Iterator[Line]:
    """Each line that is not empty, split at each of the separators in turn."""
    for number, text in enumerate(lines, start=1):
        for separator in separators if text.strip(SEPARATORS) else ():
            if cells := cells_of(text, separator):
                yield Line(number, separator, cells)


@lru_cache(1024)
def column_name(cell: str) -> str:
    name = re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", cell).lower().strip("\ufeff "))
    return re.sub(r"_*\(", "_(", name).replace("file_name", "filename")


def rows_of(path: Path, file: TextIO, skip: int, separator: str, literal: bool = False) -> Cells:
    """Each non-empty row's line number and its cells, less the empty ones at its end.

    Args:
        literal: a quote is plain text unless it wraps a whole cell, as Audacity and Raven write.
    """
    lines = islice(file, skip, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    split = _literal(lines) if literal and separator == "\t" else reader
    line, is_outside = skip, False
    try:
        for line, cells in enumerate(split, skip + 1):
            if reader.line_num + skip > line:
                raise ValueError(f"{path}, line {line}: a value runs on into the next line")
            cells = [*map(str.strip, cells)]
            if not (cells and cells[-1]) and not (cells := _trimmed(cells)):
                continue
            if len(cells) == 1 and cells[0].startswith(_FENCES):
                is_outside = not is_outside
            elif is_outside:
                raise ValueError(f"{path}, line {line}: remove the text after the closing fence")
            else:
                yield line, cells
    except csv.Error as error:
        raise ValueError(f"{path}, line {line + 1}: {error}; is a quote left open?") from None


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

"""Replacing some recordings' rows in a table of all recordings, which the user may have edited."""

import csv
import hashlib
import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import islice, tee, zip_longest
from pathlib import Path

from sed_aug.data.annotations.cells import (
    SEPARATORS,
    column_key,
    open_text,
    parse_number,
    read_head,
    split_lines,
    unescape_formula,
)

Rows = list[list[str]]  # the first is the header

_TEXT = {"filename", "event_label", "folder", "clock_time"}
_OPTIONAL = {"confidence", "folder", "clock_time"}


def digest_rows(header: Sequence[str], rows: Iterable[Sequence[str]]) -> int:
    """Summarise what the rows say. Sorting them, or saving them in a spreadsheet, keeps it."""
    total = 0
    for row in rows:
        values = []
        for key, cell in zip_longest(map(column_key, header), map(str.strip, row), fillvalue=""):
            if cell and key != "clock_time":  # a spreadsheet may show it in its own way
                number = parse_number(cell)
                text = unescape_formula(cell) if math.isnan(number) else f"{number:.3f}"
                values.append((key, text))
        total += int(hashlib.sha256(repr(sorted(values)).encode()).hexdigest()[:8], 16)
    return total


class SharedTable:
    """A table with a column `filename`. It is read line by line, so it may have any size."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        """Without a file at `path`, the table is empty."""
        self.path, self._skip, self._separator, self._header = path, 0, "\t", list(columns)
        if not path.exists():
            return
        with open_text(path, max_bytes=None) as file:
            head = read_head(file)
        required = [name for name in columns if name not in _OPTIONAL]
        for line in split_lines(head, SEPARATORS):
            if {*map(column_key, required)} <= {*map(column_key, line.cells)}:
                self._skip, self._separator = line.number, line.separator
                # Unlike `line.cells`, this keeps the columns at the end that have no title.
                cells = csv.reader(
                    [head[line.number - 1]], delimiter=line.separator, skipinitialspace=True
                )
                self._header = [*map(str.strip, next(cells))]
                return
        raise ValueError(
            f"cannot add rows to {path}, because it has no header with {', '.join(required[:4])}: "
            "restore the header, or move the file away"
        )

    def digest_recordings(self) -> Mapping[str, int]:
        """Return the `digest_rows` of each recording that has a row."""
        digests = Counter[str]()
        for _, name, cells in self._read():
            digests[name] += digest_rows(self._header, [cells])
        return dict(digests)

    def write(
        self, target: Path, dropped: Container[str], columns: Sequence[str], added: Iterable[Rows]
    ) -> None:
        """Copy all lines but those of `dropped`, and add rows in the style of the others."""
        keys = [*map(column_key, self._header)]
        new = [name for name in columns if column_key(name) not in keys]
        numeric = {*map(column_key, columns)} - _TEXT
        numbers = [at for at, key in enumerate(keys) if key in numeric]
        above = [""]
        if self._skip:
            with self.path.open(encoding="utf-8", newline="") as file:
                above = [*islice(file, self._skip)]
        header = above.pop()
        ending = header[len(header := header.rstrip("\r\n")) :] or "\n"
        with target.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=self._separator, lineterminator=ending)
            if self._skip:
                file.writelines([*above, self._separator.join([header, *new]), ending])
            else:
                writer.writerow(self._header)
            has_commas = False
            for text, name, cells in self._read():
                if name not in dropped:
                    has_commas |= any("," in cells[at] for at in numbers if at < len(cells))
                    file.write(text.rstrip("\r\n") + self._separator * len(new) + ending)
            for titles, *rows in added:
                places = _find_places([*self._header, *new], titles)
                for row in rows:
                    cells = [*map(_use_decimal_comma, titles, row)] if has_commas else row
                    writer.writerow("" if at is None else cells[at] for at in places)

    def _read(self) -> Iterator[tuple[str, str, list[str]]]:
        """Yield the text, the recording and the cells of each row."""
        if not self._skip:
            return
        at = [*map(column_key, self._header)].index("filename")
        with self.path.open(encoding="utf-8", newline="") as file:
            lines, texts = tee(islice(file, self._skip, None))
            reader = csv.reader(
                lines, delimiter=self._separator, skipinitialspace=True, strict=True
            )
            done = 0
            try:
                for cells in reader:  # a note in quotes may have several lines
                    text, done = "".join(islice(texts, reader.line_num - done)), reader.line_num
                    yield text, unescape_formula("".join(cells[at : at + 1]).strip()), cells
            except (csv.Error, UnicodeDecodeError) as error:
                raise ValueError(
                    f"cannot read {self.path} from line {self._skip + done + 1} ({error}): close "
                    "every quote, and save it as UTF-8"
                ) from None


def _find_places(header: Sequence[str], titles: Sequence[str]) -> list[int | None]:
    """Return the place in `titles` of each column. Two classes may differ only in letter case."""
    places = {column_key(title): at for at, title in enumerate(titles)}
    places |= {title: at for at, title in enumerate(titles)}
    return [places.get(title, places.get(column_key(title))) for title in header]


def _use_decimal_comma(title: str, cell: str) -> str:
    return cell if title in _TEXT else cell.replace(".", ",")

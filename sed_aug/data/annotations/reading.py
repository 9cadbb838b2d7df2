"""Reading a label file of any format, or a folder of them."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import pandas as pd

from sed_aug.data.annotations.delimited import strong_rows, untimed_rows
from sed_aug.data.annotations.doubts import rival_labels, unread_recordings
from sed_aug.data.annotations.jams import jams_rows
from sed_aug.data.annotations.layouts import Layout, layout_of, named_layout
from sed_aug.data.annotations.lookups import Names, read_names
from sed_aug.data.annotations.naming import Recordings, is_label_file
from sed_aug.data.annotations.raven import raven_rows
from sed_aug.data.annotations.rows import (
    COLUMNS,
    UNCLEAR_COLUMNS,
    LookupTable,
    NoEventTable,
    Row,
    as_table,
    in_bulk,
    place,
)
from sed_aug.data.annotations.text import MAX_TABLE_BYTES, head_of, opened, rows_of
from sed_aug.data.findings import Findings, gathered
from sed_aug.features.folders import visible

Columns = Mapping[str, str | int]
UNREADABLE = "unreadable label files"

_AUDIOSET_NAMES = "mid_to_display_name.tsv"
_DIGITS_COMPARED = 3


def read_events(
    path: str | Path,
    format: str | None = None,
    columns: Columns | None = None,
    label: str | None = None,
    frequencies: bool = False,
    *,
    label_column: str | None = None,
    names: Names | None = None,
    ignore: Iterable[str] = (),
    pattern: str = "*",
) -> pd.DataFrame:
    """The `filename, onset, offset, event_label` of a label file, or of all those in a folder.

    A clip with no event has one row, with NaN times and an empty label. Soft labels add a
    `confidence` column. Weak labels and unlabelled clips have NaN times too, and add a
    `supervision` column of "strong", "weak" or "unlabelled".

    Args:
        format: the files' format, which turns detection off.
        columns: the header or position of each column, in a table of any other format.
        label: the class of rows that have none.
        frequencies: add `low_freq` and `high_freq` in hertz, NaN where a file has none.
        label_column: the column with the labels, in a table that has a header.
        names: new names for labels, as a map or a file. AudioSet's is found beside its table.
        ignore: labels to leave out, such as one for silence.
        pattern: which of a folder's files to read, such as "*.jams".
    """
    with gathered() as findings, in_bulk():
        reader = LabelReader(findings, label_column, names, ignore, pattern, format, columns, label)
        rows = reader.read(Path(path))
    soft = any(row.confidence is not None for row in rows)
    untimed = any(row.supervision != "strong" for row in rows)
    further = [*["confidence"] * soft, *["supervision"] * untimed]
    table = as_table(rows, [*COLUMNS, *further, *["low_freq", "high_freq"] * frequencies])
    if soft:
        table.loc[table.confidence.isna() & table.onset.notna(), "confidence"] = 1.0
    return table


class LabelReader:
    """Reads rows with the arguments of `read_events`, and notes faults in `findings`."""

    def __init__(
        self,
        findings: Findings,
        label_column: str | None = None,
        names: Names | None = None,
        ignore: Iterable[str] = (),
        pattern: str = "*",
        format: str | None = None,
        columns: Columns | None = None,
        label: str | None = None,
    ) -> None:
        self.format, self.columns, self.label = format, columns, "" if label is None else str(label)
        self.findings, self.pattern = findings, pattern
        self.label_column = None if label_column is None else str(label_column)
        self.names = None if names is None else read_names(names)
        self._names_file = Path(names).resolve() if isinstance(names, str | Path) else None
        self.ignore = set(map(str, ignore if _is_list(ignore) else [ignore]))
        self.with_unreadable_labels: set[Path] = set()

    def read(self, path: Path, audio: Path | None = None, notes_beside: bool = False) -> list[Row]:
        """The rows of a file or folder.

        Args:
            audio: the folder with the recordings, if they are not beside their labels.
            notes_beside: only warn of a file in no known format that no recording is named like.
        """
        if path.is_dir():
            return self._folder(path, Recordings(audio or path), notes_beside)
        return self._file(path, path.name, Recordings(audio or path.parent))

    def label_files(self, folder: Path) -> list[Path]:
        paths = visible(folder, f"**/{self.pattern}")
        paths = [path for path in paths if is_label_file(path) and path.is_file()]
        if names := self._names_file:
            return [path for path in paths if path.name != names.name or path.resolve() != names]
        return paths

    def _folder(self, folder: Path, recordings: Recordings, notes_beside: bool) -> list[Row]:
        paths = self.label_files(folder)
        if not paths:
            like = f" like {self.pattern}" * (self.pattern != "*")
            raise ValueError(f"{folder} holds no label file{like}")
        known: dict[str, list[Row]] = {}
        for path in paths:
            name, own = path.relative_to(folder).as_posix(), dict[str, list[Row]]()
            try:
                rows = self._file(path, name, recordings)
            except LookupTable:
                continue
            except (OSError, ValueError) as error:
                self._note_unreadable(error, name, recordings, notes_beside)
                continue
            for row in rows:
                own.setdefault(row.filename, []).append(row)
            for recording, rows in own.items():
                first = known.setdefault(recording, rows)
                if first is not rows and _content(first) != _content(rows):
                    self.findings.error(
                        "recordings labelled twice",
                        f"{rows[0].place}: {recording} has other labels in {first[0].path}; "
                        "keep one, or pick files with pattern=",
                    )
        return [row for rows in known.values() for row in rows]

    def _note_unreadable(
        self, error: Exception, name: str, recordings: Recordings, notes_beside: bool
    ) -> None:
        is_stray = False
        with suppress(ValueError):  # then `error` says that the name is unclear
            self.with_unreadable_labels.add(own := recordings.folder / recordings.labelled_by(name))
            is_stray = not own.exists()
        if isinstance(error, OSError):
            self.findings.error(UNREADABLE, error)
        elif notes_beside and is_stray and isinstance(error, NoEventTable):
            self.findings.warn("files that were passed over", error)
        elif not (is_stray or isinstance(error, NoEventTable)):
            self.findings.error(UNREADABLE, error)
        else:
            self.findings.error(UNREADABLE, f"{error}; pattern= picks the files to read")

    def _file(self, path: Path, name: str, recordings: Recordings) -> list[Row]:
        """`name` is the file's path within the folder that is being read."""
        if self.format == "jams" or path.suffix.lower() == ".jams":
            recording = recordings.labelled_by(name)
            rows = jams_rows(path, recording, self.findings)
            return self._relabelled(rows or [Row(path, 0, recording)], self.names)
        names = self.names
        with opened(path, MAX_TABLE_BYTES) as file:
            head = head_of(file)
            if self.columns:
                layout = named_layout(path, head, self.columns)
            else:
                layout = layout_of(path, head, self.label_column, self.label)
            layout = replace(layout, label=self.label)
            raven = layout.kind == "raven"
            table = rows_of(path, file, layout.skip, layout.separator, raven or not layout.header)
            single = raven or "filename" not in layout.places
            recording = recordings.labelled_by(name) if single else ""
            absent = recording if single and not recordings.has(recording) else None
            if absent and path.suffix.lower() in (".csv", ".tsv") and not "".join(head).strip():
                raise NoEventTable(f"{path} is empty, and no recording has its name")
            self._note_doubts(path, layout, head, absent)
            if raven:
                rows = raven_rows(path, layout, table, recording, self.findings)
            elif layout.kind == "strong":
                rows = strong_rows(path, layout, table, recording, self.findings)
            else:
                rows = untimed_rows(path, layout, table, self.findings)
        if (parent := posixpath.dirname(name)) or raven:
            placed = cache(partial(recordings.placed, parent=parent, own=recording))
            rows = [row._replace(filename=placed(row.filename)) for row in rows]
        beside = path.with_name(_AUDIOSET_NAMES)
        if names is None and "segment_id" in layout.header and beside.exists():
            names = read_names(beside)
        return self._relabelled(rows or [Row(path, 0, recording)] * single, names)

    def _note_doubts(
        self, path: Path, layout: Layout, head: Sequence[str], absent: str | None
    ) -> None:
        """`absent` is the recording that the file is named after, if that is not there."""
        doubts = [*rival_labels(layout)] if self.label_column is None else []
        if absent and layout.kind == "strong":
            doubts += unread_recordings(layout, head, absent)
        for doubt in doubts:
            self.findings.warn(UNCLEAR_COLUMNS, f"{place(path, layout.skip)}: {doubt}")

    def _relabelled(self, rows: list[Row], names: dict[str, str] | None) -> list[Row]:
        if names:
            for at, row in enumerate(rows):
                if row.event_label in names:
                    rows[at] = Row(*row[:5], names[row.event_label], *row[6:])
        if not self.ignore:
            return rows
        listed = {row.filename for row in rows if row.event_label not in self.ignore}
        kept = []
        for row in rows:
            if row.event_label not in self.ignore:
                kept.append(row)
            elif row.filename not in listed:  # it stays, as a clip with no event
                listed.add(row.filename)
                kept.append(Row(*row[:3], supervision=row.supervision))
        return kept


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _content(rows: list[Row]) -> list[str]:
    """Equal for two files that say the same, as Scaper's JAMS and its list do."""
    return sorted(
        f"{row.onset:.{_DIGITS_COMPARED}f} {row.offset:.{_DIGITS_COMPARED}f} {row[5:8]}"
        for row in rows
    )

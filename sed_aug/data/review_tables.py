"""Tables of detections, and the verdicts that the user has typed into them."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sed_aug.audio.folders import find_paths
from sed_aug.data.annotations.cells import locate, open_text, read_head
from sed_aug.data.annotations.formats import LookupTableError, ReadOptions, detect_layout
from sed_aug.data.annotations.naming import RecordingFinder, is_label_file
from sed_aug.data.annotations.readers import read_table
from sed_aug.data.annotations.tables import LabelTable
from sed_aug.data.checks import Problems, collect_problems
from sed_aug.data.manifest import Manifest, checksum, read_manifest

_EVENTS, _RAVEN = "events.tsv", "raven"
_ALL_ROWS = ReadOptions(columns={"valid": None})


class TableRow(NamedTuple):
    recording: Path  # absolute
    onset: float
    offset: float
    label: str
    confidence: float | None  # None if the user has added the row, or the table has none
    band: tuple[float, float]
    is_correct: bool | None  # None if nobody knows
    is_added: bool
    table: Path
    line: int

    @property
    def location(self) -> str:
        return locate(self.table, self.line)


class DetectionTables:
    """A folder that `predict` wrote, another folder of tables, or one table."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise FileNotFoundError(f"there is no file or folder {path}")
        self.path = absolute = Path(os.path.abspath(path))
        self.root: Path | None = None  # the folder of the manifest
        self.manifest: Manifest | None = None
        self._rows: dict[Path, list[TableRow]] = {}
        for folder in absolute, *absolute.parents:
            # Other folders in it, such as the user's labels, are not part of the predictions.
            inside = absolute.relative_to(folder).parts
            is_part = inside[:1] in ((), (_RAVEN,)) or (len(inside) == 1 and absolute.is_file())
            if is_part and (manifest := read_manifest(folder)):
                self.root, self.manifest = folder, manifest
                break

    def list_tables(self) -> list[Path]:
        if not self.path.is_dir():
            return [self.path]
        if self.path == self.root:
            paths = find_paths(self.path, "events*") + find_paths(self.path / _RAVEN, "**/*")
        else:
            paths = find_paths(self.path, "**/*")
        return [path for path in paths if is_label_file(path) and path.is_file()]

    def has_confidences(self) -> bool:
        """Look only at the header of one table, since a table of labels can be large."""
        with open_text(self.path) as file:
            return "confidence" in detect_layout(self.path, read_head(file), _ALL_ROWS).positions

    def read_rows(self) -> list[TableRow]:
        return self._read_all(self.list_tables())

    def read_original_detections(self) -> list[TableRow] | None:
        """Return what the model found, if nobody has edited events.tsv."""
        if not (self.root and self.manifest and (path := self.root / _EVENTS).is_file()):
            return None
        entry = self.manifest.files.get(_EVENTS)
        return self._read_all([path]) if entry and entry.sha256 == checksum(path) else None

    def read_detections(self) -> list[TableRow]:
        """Return each detection that has a confidence once, even if it is in two formats."""
        rows = self.read_original_detections() if self.path == self.root else None
        if rows is None:
            rows = self.read_rows()
        return list({row[:4]: row for row in rows if row.confidence is not None}.values())

    def _read_all(self, paths: list[Path]) -> list[TableRow]:
        with collect_problems() as problems:
            for path in paths:
                if path not in self._rows:
                    self._rows[path] = list(self._read(path, problems))
        return [row for path in paths for row in self._rows[path]]

    def _read(self, path: Path, problems: Problems) -> Iterator[TableRow]:
        with open_text(path) as file:
            try:
                layout = detect_layout(path, read_head(file), _ALL_ROWS)
            except LookupTableError:
                return
            if "onset" not in layout.positions:
                return
            beside = RecordingFinder(path.parent)
            listed = self._find_listed_recording(path)
            default = listed or beside.labelled_by(path.name)
            table = LabelTable(path, file, layout, _ALL_ROWS, problems, default)
            names = {*table.column("begin_file").values()} - {""}
            if listed or (names == {default} and beside.exists(default)):
                # A time that was corrected in a spreadsheet is only in Begin Time. And the row
                # that the user adds there may not name its recording.
                hidden = "file_offset_(s)", "begin_file"
                table.keys = ["" if key in hidden else key for key in table.keys]
            verdicts, rows = table.read_verdicts(), read_table(table)
        added = table.find_added_lines()
        recordings: dict[str, Path] = {}
        for row in rows:
            if math.isnan(row.onset):
                continue
            if row.event_label.startswith('"') and row.event_label.count('"') == 1:
                raise ValueError(f"{row.location}: the label continues on the next line")
            if (name := row.filename) not in recordings:
                recordings[name] = self._find_recording(listed or name, beside, default)
            yield TableRow(
                recordings[name],
                row.onset,
                row.offset,
                row.event_label,
                None if row.line in added else row.confidence,
                (row.low_freq, row.high_freq),
                verdicts.get(row.line),
                row.line in added,
                path,
                row.line,
            )

    def _find_listed_recording(self, table: Path) -> str | None:
        if not (self.root and self.manifest):
            return None
        entry = self.manifest.files.get(table.relative_to(self.root).as_posix())
        return entry.recording if entry else None

    def _find_recording(self, name: str, beside: RecordingFinder, default: str) -> Path:
        if self.root and self.manifest:
            # Raven leaves out the folders of the recording, but the table is in the same ones.
            parents = beside.folder.relative_to(self.root).parts[1:]
            for key in [name] if "/" in name else ["/".join([*parents, name]), name]:
                if key in self.manifest.recordings:
                    return Path(self.manifest.recordings[key].path)
        return beside.folder / beside.resolve(beside.find_from_table(name, "", default))

"""Reading a label file of any format, or a folder of label files."""

import gc
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from operator import attrgetter
from pathlib import Path

import pandas as pd

from sed_aug.audio.folders import find_paths
from sed_aug.data.annotations.cells import UnknownFormatError, open_text, read_head
from sed_aug.data.annotations.formats import Columns, LookupTableError, ReadOptions, detect_layout
from sed_aug.data.annotations.naming import RecordingFinder, is_label_file
from sed_aug.data.annotations.readers import Names, read_jams, read_names, read_table
from sed_aug.data.annotations.tables import (
    COLUMNS,
    USE_REVIEWS,
    LabelRow,
    LabelTable,
    drop_rows,
    suggest_column,
)
from sed_aug.data.checks import Problems, collect_problems
from sed_aug.data.manifest import MANIFEST, checksum, read_manifest
from sed_aug.data.review_folder import RECORD
from sed_aug.events import common_spellings, label_key

UNREADABLE = "unreadable label files"

_AUDIOSET_NAMES = "mid_to_display_name.tsv"
_RUN_LOG, _RUN_TABLES = "train_sed.log", ("splits.tsv", "logs/metrics.csv")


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
    r"""Read the events of a label file, or of all label files in a folder.

    Args:
        path: A label file, or a folder, which is searched together with its subfolders.
        format: The format of the files, such as `"raven"`. By default it is detected.
        columns: The header, or the position from 0, of each column that is not recognised, such
            as `{"onset": "OFFSET", "duration": 4}`. The keys are `filename`, `onset`, `offset`,
            `duration`, `event_label`, `confidence`, `valid`, `folder`, `low_freq` and
            `high_freq`. A value of None says that the table has no such column.
        label: The class of events that have no label.
        frequencies: Whether to add the columns `low_freq` and `high_freq`, in hertz. They are NaN
            where a file gives no frequencies.
        label_column: The header of the column with the labels, for tables that have several.
        names: New names for labels: a mapping, or a file with a label and its name on each line.
            AudioSet's file of names is used by default if it is next to an AudioSet table.
        ignore: Labels to leave out, such as one for silence. They are compared after renaming.
        pattern: Which files of a folder to read, such as `"*.jams"`.

    Returns:
        A table with the columns `filename`, `onset`, `offset` and `event_label`, with times in
            seconds. A clip with no event has one row, with NaN times and an empty label. Soft
            labels add the column `confidence`. Weak labels and unlabelled clips have NaN times,
            and add the column `supervision`, which is "strong", "weak" or "unlabelled".

    Raises:
        ValueError: If a file is wrong or ambiguous. The message names the line and the cause.

    Examples:
        >>> from pathlib import Path
        >>> from sed_aug.data import read_events
        >>> _ = Path("dawn.txt").write_text("0.5\t1.25\twren\n")
        >>> read_events("dawn.txt").values.tolist()
        [['dawn.wav', 0.5, 1.25, 'wren']]
    """
    options = ReadOptions(format, columns or {}, label, label_column, frequencies)
    with collect_problems() as problems, pause_garbage_collector():
        rows = LabelReader(problems, options, names, ignore, pattern).read(Path(path))
    is_needed = {
        **dict.fromkeys(COLUMNS, True),
        "confidence": {*map(attrgetter("confidence"), rows)} - {None},
        "supervision": {*map(attrgetter("supervision"), rows)} - {"strong"},
        **dict.fromkeys(["low_freq", "high_freq"], frequencies),
    }
    table = pd.DataFrame()
    for name in filter(is_needed.get, is_needed):
        dtype = str if name in ("filename", "event_label", "supervision") else float
        table[name] = pd.Series([*map(attrgetter(name), rows)], dtype=dtype)
    if spellings := common_spellings(table.event_label.unique()):
        table["event_label"] = table.event_label.replace(spellings)
    if "confidence" in table:
        table.loc[table.confidence.isna() & table.onset.notna(), "confidence"] = 1.0
    return table


def detect_format(path: str | Path) -> str | None:
    """Detect the format of a label file.

    Args:
        path: The label file.

    Returns:
        A `format` for `read_events`, or None if the format is unknown or the file is empty.

    Examples:
        >>> from pathlib import Path
        >>> from sed_aug.data import detect_format
        >>> _ = Path("dawn.csv").write_text("Begin Time (s),End Time (s),Annotation")
        >>> detect_format("dawn.csv")
        'raven'
    """
    if (path := Path(path)).suffix.lower() == ".jams":
        return "jams"
    with open_text(path) as file, suppress(ValueError):
        return detect_layout(path, read_head(file), ReadOptions()).format
    return None


@contextmanager
def pause_garbage_collector() -> Iterator[None]:
    """The collector would take half of the time for a large table, whose rows have no cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class LabelReader:
    """Reads rows with the arguments of `read_events`, and records what is wrong in `problems`."""

    def __init__(
        self,
        problems: Problems,
        options: ReadOptions,
        names: Names | None = None,
        ignore: Iterable[str] = (),
        pattern: str = "*",
        root: Path = Path(),
        as_truth: bool = False,
    ) -> None:
        self.as_truth = as_truth  # then the confidences of corrected predictions are not labels
        names = root / names if isinstance(names, str | Path) else names
        self.problems, self.options, self.pattern = problems, options, pattern
        self.names = None if names is None else read_names(names)
        self._names_file = names.resolve() if isinstance(names, Path) else None
        is_list = isinstance(ignore, Iterable) and not isinstance(ignore, str)
        self.ignore = {label_key(str(each)) for each in (ignore if is_list else [ignore])}
        self.recordings_with_unreadable_labels: set[Path] = set()
        self._detections: dict[bool, Path] = {}  # a table with verdicts, and one without

    def read(
        self, path: Path, audio: Path | None = None, allow_notes: bool = False
    ) -> list[LabelRow]:
        """Return the rows of a file or a folder.

        Args:
            audio: The folder with the recordings, if they are not next to their labels.
            allow_notes: Whether a file of an unknown format only gives a warning, if no recording
                has its name.
        """
        if (path / RECORD).is_file():
            raise ValueError(
                f"{path} is a review, which leaves most of its recordings unknown, and not a "
                "folder of labels. To train on it, pass data.reviews=[PATH]"
            )
        if path.is_dir():
            return self._read_folder(path, RecordingFinder(audio or path), allow_notes)
        return self._read_file(path, path.name, RecordingFinder(audio or path.parent))

    def find_label_files(self, folder: Path) -> list[Path]:
        paths = find_paths(folder, f"**/{self.pattern}")
        paths = [path for path in paths if is_label_file(path) and path.is_file()]
        skipped = _find_own_outputs(folder, paths)
        if names := self._names_file:
            skipped |= {p for p in paths if p.name == names.name and p.resolve() == names}
        return [path for path in paths if path not in skipped]

    def _read_folder(
        self, folder: Path, recordings: RecordingFinder, allow_notes: bool
    ) -> list[LabelRow]:
        if not (paths := self.find_label_files(folder)):
            like = "" if self.pattern == "*" else f" that matches {self.pattern}"
            raise ValueError(f"{folder} contains no label file{like}")
        found: dict[str, list[LabelRow]] = {}
        self._detections.clear()
        for path in paths:
            name, by_recording = path.relative_to(folder).as_posix(), dict[str, list[LabelRow]]()
            try:
                for row in self._read_file(path, name, recordings):
                    by_recording.setdefault(row.filename, []).append(row)
            except LookupTableError:
                continue
            except (OSError, ValueError) as error:
                self._report_unreadable(error, name, recordings, allow_notes)
            for recording, rows in by_recording.items():
                first = found.setdefault(recording, rows)
                if first is not rows and _summarise(first) != _summarise(rows):
                    self.problems.error(
                        "recordings labelled twice",
                        f"{rows[0].location}: {recording} has other labels in {first[0].path}. "
                        "Keep one of the files, or choose files with pattern=",
                    )
        if len(self._detections) > 1:
            self.problems.error(
                "detections that were not reviewed",
                f"{self._detections[False]} has no verdicts, although {self._detections[True]} "
                f"has. {USE_REVIEWS}. To read all rows, {suggest_column('valid', None)}",
            )
        return [row for rows in found.values() for row in rows]

    def _report_unreadable(
        self, error: Exception, name: str, recordings: RecordingFinder, allow_notes: bool
    ) -> None:
        is_unknown, has_no_recording = isinstance(error, UnknownFormatError), False
        with suppress(ValueError):  # in this case `error` already says that the name is ambiguous
            recording = recordings.folder / recordings.labelled_by(name)
            self.recordings_with_unreadable_labels.add(recording)
            has_no_recording = not recording.exists()
        if allow_notes and has_no_recording and is_unknown:
            self.problems.warn("files that were skipped", error)
        elif (has_no_recording or is_unknown) and not isinstance(error, OSError):
            self.problems.error(UNREADABLE, f"{error}. To skip this file, use pattern=")
        else:
            self.problems.error(UNREADABLE, error)

    def _read_file(self, path: Path, name: str, recordings: RecordingFinder) -> list[LabelRow]:
        """`name` is the path of the file, relative to the folder that is being read."""
        options = self.options
        if (options.format or path.suffix.lower()[1:]) == "jams":
            recording = recordings.labelled_by(name)
            rows = read_jams(path, recording, self.problems)
            return self._relabel(rows or [LabelRow(path, 0, recording)], self.names)
        with open_text(path) as file:
            layout = detect_layout(path, read_head(file), options)
            # The name of the file says which recording it labels.
            uses_name = layout.is_selection_table or "filename" not in layout.positions
            recording = recordings.labelled_by(name) if uses_name else ""
            is_missing = uses_name and not recordings.exists(recording)
            is_empty = not (layout.format or options.columns or ".selection" in name.lower())
            if is_missing and is_empty and path.suffix.lower() in (".csv", ".tsv"):
                raise UnknownFormatError(f"{path} is empty, and no recording has its name")
            table = LabelTable(path, file, layout, options, self.problems, recording)
            rows = read_table(table)
        is_predicted = table.has_predicted_columns or path.with_name(MANIFEST).is_file()
        if self.as_truth and is_predicted and "confidence" not in options.columns:
            rows = [row._replace(confidence=None) for row in rows]
        if "confidence" in table.positions and (table.verdicts or any(r.event_label for r in rows)):
            self._detections.setdefault(bool(table.verdicts), path)
        if is_missing and rows and "filename" not in {*table.positions, *options.columns}:
            table.require_one_recording()
        if (parent := posixpath.dirname(name)) or layout.is_selection_table:
            find = cache(partial(recordings.find_from_table, parent=parent, default=recording))
            rows = [row._replace(filename=find(row.filename)) for row in rows]
        if uses_name and not rows:
            rows = [LabelRow(path, 0, recording)]
        names, names_file = self.names, path.with_name(_AUDIOSET_NAMES)
        if names is None and str(layout.format).startswith("audioset") and names_file.exists():
            names = read_names(names_file)
        return self._relabel(rows, names)

    def _relabel(self, rows: list[LabelRow], names: dict[str, str] | None) -> list[LabelRow]:
        """Apply `names`, and then `ignore`."""
        key, ignored = cache(label_key), self.ignore
        if names:
            names = {key(label): name for label, name in names.items()} | names
            for index, row in enumerate(rows):
                if name := names.get(row.event_label) or names.get(key(row.event_label)):
                    rows[index] = LabelRow(*row[:5], name, *row[6:])  # faster than _replace
        return drop_rows(rows, lambda row: key(row.event_label) in ignored) if ignored else rows


def _find_own_outputs(folder: Path, paths: list[Path]) -> set[Path]:
    """Find the files of training runs and reviews, and unedited predictions in subfolders."""
    outputs, depth, parents = set(), len(folder.parts), {path.parent for path in paths}
    for parent in parents.union(*(each.parents for each in parents)):
        if len(parent.parts) >= depth and (parent / _RUN_LOG).is_file():
            outputs |= {parent / name for name in _RUN_TABLES}
        if len(parent.parts) > depth and (parent / RECORD).is_file():
            outputs |= {path for path in paths if path.is_relative_to(parent)}
        if len(parent.parts) > depth and (manifest := read_manifest(parent)):
            digests = {parent / name: file.sha256 for name, file in manifest.files.items()}
            outputs |= {path for path in digests.keys() & paths if checksum(path) == digests[path]}
    return outputs


def _summarise(rows: list[LabelRow]) -> list[str]:
    """The result is equal for files that say the same, such as Scaper's JAMS file and its list."""
    return sorted(
        f"{r.onset:.3f} {r.offset:.3f} {label_key(r.event_label)} {r.confidence} {r.supervision}"
        for r in rows
    )

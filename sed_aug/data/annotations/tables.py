"""Reading the rows of a table as events or as tags. The readers of all formats share this."""

import json
import math
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TextIO

from sed_aug.data.annotations import cells as text
from sed_aug.data.annotations.cells import NO_VALUE, column_key, is_time, locate, parse_label
from sed_aug.data.annotations.formats import REMARKS, ReadOptions, TableLayout
from sed_aug.data.annotations.naming import has_audio_suffix, looks_like_a_row
from sed_aug.data.checks import Problems

COLUMNS = ("filename", "onset", "offset", "event_label")
WRONG_ROWS = "wrong rows"

_YES = "1 1.0 1,0 y yes t true x ok pos positive tp valid correct accepted confirmed present"
_NO = "0 0.0 0,0 n no f false neg negative fp invalid incorrect rejected wrong absent"
YES_OR_NO = dict.fromkeys([*_YES.split(), "accept", "true positive"], True)
YES_OR_NO |= dict.fromkeys([*_NO.split(), "reject", "false positive", "not valid"], False)
UNSURE_WORDS = {"?", "unsure", "not sure", "uncertain", "unknown", "maybe"}
USE_REVIEWS = (
    "To train on the reviewed rows and leave everything else unknown, pass the table or its "
    "predictions as data.reviews=[PATH], and not as labels"
)

_FOLDERS = {"folder", "subfolder", "dir", "directory", "site", "recorder"}
_PEOPLE = {"observer", "annotator", "analyst", "reviewer", "labeler", "labeller"}
METADATA = {*_FOLDERS, *_PEOPLE, "quality", "date", "location", "channel"}
_NOT_MARKS = {*METADATA, "selection", "annotation", "sex"}
_PREDICTED_COLUMNS = {
    "view",
    "begin_file",
    "file_offset_(s)",
    "annotation",
    "confidence",
}  # in Raven
_MAX_RATING = 10  # confidences up to this could be ratings, such as 1 to 5
_MAYBE_RECORDING = re.compile(r"(.*_)?(file|path|rec|recording|clip|audio|video|wav|yt)_?(id|no)?")
_REVIEW = re.compile(r"(is_?)?(valid|correct|accepted|keep|true_?positive|tp|rejected|verdict)\??")
_MAYBE_REVIEW = re.compile(
    r"valid|verif|correct|confirm|accept|approv|review(?!er)|check|keep|vetted|verdict|status|"
    r"decision|evaluat|presen[tc]|positive|reject|wrong|exclude|discard|(^|_)(tp|fp|ok|true)(_|$)"
)
_YES_REJECTS = re.compile(r"reject|false|wrong|invalid|incorrect|exclude|discard|^fp$")


class LabelRow(NamedTuple):
    """An event, a weak label (without times), or just a recording (without a label too)."""

    path: Path
    line: int  # in a JAMS file, the number of the event
    filename: str
    onset: float = math.nan
    offset: float = math.nan
    event_label: str = ""
    confidence: float | None = None
    supervision: str = "strong"
    low_freq: float = math.nan
    high_freq: float = math.nan

    @property
    def location(self) -> str:
        return locate(self.path, self.line)


# Takes a tuple of all fields, and is three times as fast as the constructor.
_make_row = partial(tuple.__new__, LabelRow)


def drop_rows(rows: list[LabelRow], is_unwanted: Callable[[LabelRow], bool]) -> list[LabelRow]:
    """Remove rows. A recording that loses all of its rows stays, as a clip with no event."""
    listed, kept = {row.filename for row in rows if not is_unwanted(row)}, []
    for row in rows:
        if not is_unwanted(row):
            kept.append(row)
        elif row.filename not in listed:
            listed.add(row.filename)
            kept.append(LabelRow(row.path, row.line, row.filename, supervision=row.supervision))
    return kept


def suggest_column(key: str, column: str | None) -> str:
    """Show how to set one entry of `columns` in Python, in the recipe and for `evaluate`."""
    setting = shlex.quote(f"data.columns={{{key}:{json.dumps(column, ensure_ascii=False)}}}")
    flag = shlex.quote(f"{key}={column or 'null'}")
    return f"pass columns={ ({key: column})!r} (in a command, {setting} or --columns {flag})"


@dataclass
class LabelTable:
    """An open table. `rows` has the line number and the cells of each row.

    To save memory, `rows` is an iterator if no column has to be examined before reading.
    """

    path: Path
    file: TextIO
    layout: TableLayout
    options: ReadOptions
    problems: Problems
    recording: str  # the one that the file is named after

    def __post_init__(self) -> None:
        layout, options = self.layout, self.options
        self.keys, self.positions = [*map(column_key, layout.header)], dict(layout.positions)
        ignore_quotes = layout.is_selection_table or not layout.header
        rows = text.read_cells(self.path, self.file, layout.skip, layout.separator, ignore_quotes)
        self.rows: Iterable[tuple[int, list[str]]] = self._fit_to_width(rows)
        is_simple = not layout.is_selection_table and "event_label" in self.positions
        if self.unused_columns or options.columns or not is_simple:
            self.rows = list(self.rows)
        self.verdicts: dict[int, bool] = {}  # by line
        if options.columns.get("valid", "") is not None:
            self.verdicts = self.read_verdicts()
            self._require_all_verdicts()
        self.rejected_lines = {line for line, answer in self.verdicts.items() if not answer}
        if "filename" in self.positions:
            self._join_folders(self.positions["filename"])

    @property
    def unused_columns(self) -> dict[int, str]:
        """The keys of the columns that have no meaning yet, by position."""
        return {at: key for at, key in enumerate(self.keys) if at not in self.positions.values()}

    def column(self, *keys: str) -> dict[int, str]:
        """Return the cells by line, of the first of these columns that the table has."""
        at = next((self.keys.index(key) for key in keys if key in self.keys), None)
        return {} if at is None else {line: cells[at] for line, cells in self.rows}

    def values(self, at: int) -> set[str]:
        return {cells[at] for _, cells in self.rows} - {""}

    def report(self, line: int, cause: object) -> None:
        """Record a wrong row, so that reading can continue."""
        self.problems.error(WRONG_ROWS, f"{locate(self.path, line)}: {cause}")

    def error(self, cause: str, line: int = 0) -> ValueError:
        """Make an error about the whole table. It names the header's line by default."""
        return ValueError(f"{locate(self.path, line or self.layout.skip)}: {cause}")

    def _fit_to_width(
        self, rows: Iterable[tuple[int, list[str]]]
    ) -> Iterator[tuple[int, list[str]]]:
        width, separator, keys = self.layout.width, self.layout.separator, self.keys
        ends_in_label = self.positions.get("event_label") == width - 1
        ends_in_tags = ends_in_label and separator == "," and "onset" not in self.positions
        at = self.positions.get("onset", 0)
        for line, cells in rows:
            if len(cells) == width:
                # Tables that were joined end to end repeat their header.
                if not keys or cells[at][:1].isdigit() or [*map(column_key, cells)] != keys:
                    yield line, cells
                continue
            if rest := cells[width - 1 :]:
                ends_in_words = separator == " " and ends_in_label and not any(map(is_time, rest))
                if not keys and separator == "\t" and len(cells) - cells.count("") <= width:
                    cells = [*filter(None, cells)]  # the columns are aligned with several tabs
                elif ends_in_tags or ends_in_words:
                    cells = [*cells[: width - 1], separator.join(rest)]
                else:
                    advice = "put quotes around a value that contains the separator"
                    self.report(line, f"{len(cells)} fields under {width} columns; {advice}")
                    continue
            yield line, cells + [""] * (width - len(cells))

    def read_verdicts(self) -> dict[int, bool]:
        """Return whether a person has accepted or rejected each line, if they have done either.

        Among detections, they have accepted the rows that they added themselves.
        """
        if "valid" not in self.positions:
            self._find_review_column()
        at, verdicts = self.positions.get("valid"), dict[int, bool]()
        if at is not None or self.has_predicted_columns:
            verdicts = dict.fromkeys(self.find_added_lines(), True)
        if at is None:
            return verdicts
        yes_rejects = bool(self.keys and _YES_REJECTS.search(self.keys[at]))
        for line, cells in self.rows:
            if (cell := cells[at].lower()) in YES_OR_NO:
                verdicts[line] = YES_OR_NO[cell] != yes_rejects
            elif cell in UNSURE_WORDS:
                verdicts.pop(line, None)
            elif cell not in NO_VALUE and self._has_event(cells):
                raise self.error(
                    f"the review must say yes or no, got {cells[at]!r}. To read all rows as "
                    f"labels, {suggest_column('valid', None)}",
                    line,
                )
        return verdicts

    @property
    def has_predicted_columns(self) -> bool:
        """Whether it looks like a Raven table that `predict` wrote."""
        return {*map(column_key, self.layout.header)} >= _PREDICTED_COLUMNS

    def find_added_lines(self) -> set[int]:
        """Return the events that have no confidence, although the table has a column for it."""
        if (at := self.positions.get("confidence")) is None:
            return set()
        rows = ((line, cells) for line, cells in self.rows if cells[at].lower() in NO_VALUE)
        return {line for line, cells in rows if self._has_event(cells)}

    def _has_event(self, cells: list[str]) -> bool:
        at = self.positions.get("onset", self.positions.get("event_label", 0))
        return cells[at].lower() not in NO_VALUE

    def _find_review_column(self) -> None:
        """Look for a column in which a person has accepted or rejected each detection."""
        are_detections = "confidence" in self.positions
        for at, key in self.unused_columns.items():
            is_named, has_gaps = bool(_MAYBE_REVIEW.search(key)), False
            if not (is_named or are_detections) or not (values := self.values(at)):
                continue
            if _REVIEW.fullmatch(key) and "valid" not in self.positions:
                self.positions["valid"] = at
                continue
            answers = {YES_OR_NO.get(cell.lower()) for cell in values}
            if are_detections and answers - {None}:
                # Marks in a column of any name show that the rows without one were not reviewed.
                has_gaps = any(not row[at] and self._has_event(row) for _, row in self.rows)
                are_marks = None not in answers and (has_gaps or not any(map(is_time, values)))
                is_named = is_named or (are_marks and key not in _NOT_MARKS)
            may_reject = has_gaps or bool(_YES_REJECTS.search(key)) in answers
            if is_named and may_reject and self.layout.format != "one_hot":
                title = self.layout.header[at]
                raise self.error(
                    f"the column {title} may mark some rows as rejected. To leave them out, "
                    f"{suggest_column('valid', title)}. To read all rows, "
                    f"{suggest_column('valid', None)}. For a review of detections "
                    "(data.reviews=), name that column Valid"
                )

    def _require_all_verdicts(self) -> None:
        """As labels, unreviewed detections would be true events, and all the rest silence."""
        if not self.verdicts and "valid" not in self.positions:
            return
        for line, cells in self.rows:
            if line not in self.verdicts and self._has_event(cells):
                cause = "the review must say yes or no, but this row has not been reviewed"
                if "valid" not in self.positions:
                    cause = "rows were added to these detections, but this one has no verdict"
                raise self.error(
                    f"{cause}. {USE_REVIEWS}. To read all rows, {suggest_column('valid', None)}",
                    line,
                )

    def _join_folders(self, at_name: int) -> None:
        """Put the `folder` column before the filenames, or refuse one name in two folders."""
        if (at := self.positions.get("folder")) is not None:
            for _, cells in self.rows:
                cells[at_name] = "/".join(filter(None, (cells[at], cells[at_name])))
        for at, key in self.unused_columns.items():
            if key not in _FOLDERS or "folder" in self.options.columns:
                continue
            folders: dict[str, str] = {}
            for line, cells in self.rows:
                if cells[at] and folders.setdefault(name := cells[at_name], cells[at]) != cells[at]:
                    raise self.error(
                        f"{name} is in {folders[name]} and in {cells[at]}. If these are folders, "
                        f"{suggest_column('folder', self.layout.header[at])}. If it is one "
                        f"recording, {suggest_column('folder', None)}",
                        line,
                    )

    def find_filled(self, keys: Collection[str] | None = None) -> list[int]:
        """Return the unused columns that have values: all of them, or those with these keys."""
        unused = self.unused_columns.items()
        return [at for at, key in unused if (keys is None or key in keys) and self.values(at)]

    def choose_label_column(self, likely: list[int], possible: list[int]) -> None:
        """Take the labels from the only `likely` column, unless the user has named one.

        If there is none, the error suggests the `possible` columns.
        """
        wanted, header = self.options.label_column, self.layout.header
        chosen = self.positions.get("event_label")
        is_given = "event_label" in self.options.columns or column_key(wanted or "?") in self.keys
        if not (header and self.rows) or (is_given and (chosen is not None or self.options.label)):
            return
        has_choice = {*self.unused_columns.values()} - REMARKS - {"duration"}
        if wanted and (has_choice or self.layout.format == "raven"):
            raise self.error(f"no column is named {wanted!r}; the columns are {', '.join(header)}")
        if chosen is not None:
            likely = [chosen] if self.keys[chosen].startswith("event_label") else [chosen, *likely]
        titles = ", ".join(header[at] for at in likely or possible)
        if len(likely) > 1:
            raise self.error(f"the label column is unclear: set label_column to one of {titles}")
        if likely:
            self.positions["event_label"] = likely[0]
        elif "onset" in self.positions and not self.options.label:
            advice = "If all events have the same class, name it with label="
            are_flags = all(self.values(at) <= {"0", "1"} for at in possible)
            if possible and are_flags and not self.layout.is_selection_table:
                advice += f". If {titles} are classes, pass format=one_hot"
            elif possible:
                advice += f". Otherwise, set label_column to one of {titles}"
            raise self.error(f"no column is named event_label or similar. {advice}")

    def holds_text(self, at: int) -> bool:
        skipped = NO_VALUE | {*YES_OR_NO} if _MAYBE_REVIEW.search(self.keys[at]) else NO_VALUE
        return not all(is_time(cell) or cell.lower() in skipped for cell in self.values(at))

    def require_one_recording(self) -> None:
        """Refuse a table without filenames if one of its other columns may name recordings."""
        for at, key in self.unused_columns.items():
            is_early = at < self.positions["onset"] and self.layout.format in ("desed", None)
            is_text = is_early and key not in REMARKS | METADATA and self.holds_text(at)
            if (is_text or _MAYBE_RECORDING.fullmatch(key)) and len(self.values(at)) > 1:
                title = self.layout.header[at]
                raise self.error(
                    f"if the column {title} names recordings, {suggest_column('filename', title)}. "
                    f"If all events are in {self.recording}, {suggest_column('filename', None)}"
                )


def parse_events(table: LabelTable, default_label: str = "") -> list[LabelRow]:
    """Read one event from each row. A row with only a filename is a clip with no event."""
    path, at, needs_band = table.path, table.positions.get, table.options.frequencies
    default_label = default_label or table.options.label or ""
    at_name, at_label, at_confidence = at("filename"), at("event_label"), at("confidence")
    at_onset, at_end = table.positions["onset"], at("duration", at("offset", 0))
    at_low, at_high, has_durations = at("low_freq"), at("high_freq"), "duration" in table.positions
    to_name, to_label, times = cache(parse_filename), cache(parse_label), text.TimeParser()
    rows: list[LabelRow] = []
    confidences: dict[int, str] = {}  # by the index in `rows`
    for line, cells in table.rows:
        try:
            if cells[0] == "\\" and cells[2:]:  # Audacity gives the frequencies their own line
                low, high = text.parse_band(cells[1], cells[2], ".,", needs_band)
                rows[-1:] = [row._replace(low_freq=low, high_freq=high) for row in rows[-1:]]
                continue
            name = table.recording if at_name is None else to_name(cells[at_name])
            label = "" if at_label is None else to_label(cells[at_label])
            start, end = cells[at_onset], cells[at_end]
            if start.lower() in NO_VALUE and {end.lower(), label.lower()} <= NO_VALUE:
                if at_name is not None:
                    _check_single_cell(name)
                rows.append(LabelRow(path, line, name))
                continue
            onset = times.parse("onset", start, line)
            if has_durations:
                offset = round(onset + times.parse("duration", end, line), 9)
            elif (offset := times.parse("offset", end, line)) < onset:
                raise ValueError(f"the offset {end} is before its onset {start}")
            if not (label := label or default_label) and line not in table.rejected_lines:
                raise ValueError("the event_label is empty: fill it in, or name it with label=")
            low = high = math.nan
            if at_low is not None and at_high is not None:
                low, high = text.parse_band(cells[at_low], cells[at_high], start + end, needs_band)
            if at_confidence is not None and line not in table.verdicts:  # else it is certain
                confidences[len(rows)] = cells[at_confidence]
            row = path, line, name, onset, offset, label, None, "strong", low, high
            rows.append(_make_row(row))
        except ValueError as error:
            table.report(line, error)
    times.check_decimal_marks(path)
    if confidences:
        _add_confidences(table, rows, confidences)
    return rows


def _add_confidences(table: LabelTable, rows: list[LabelRow], cells: dict[int, str]) -> None:
    """Confidences are fractions, unless a % sign or their range shows that they are percentages."""
    numbers = {cell: text.parse_number(cell.removesuffix("%")) for cell in set(cells.values())}
    plain = [value for cell, value in numbers.items() if "%" not in cell and math.isfinite(value)]
    header = table.keys[table.positions["confidence"]] if table.keys else ""
    are_large = max(plain, default=0) > _MAX_RATING and not any(0 < each < 1 for each in plain)
    in_percent = "%" in header or (header and are_large)
    for index, cell in cells.items():
        value = numbers[cell] / (100 if in_percent or "%" in cell else 1)
        if header and cell.lower() in NO_VALUE:
            value = 1.0
        if not 0 <= value <= 1:
            raise table.error(
                f"the confidence must be from 0 to 1, or be marked with %, got {cell!r}. "
                f"To count all events as certain, {suggest_column('confidence', None)}",
                rows[index].line,
            )
        rows[index] = _make_row((*rows[index][:6], value, *rows[index][7:]))


def parse_tags(table: LabelTable) -> list[LabelRow]:
    """Read a list of unlabelled clips, or weak labels, which get one row each."""
    at_name, at_labels = table.positions["filename"], table.positions.get("event_label")
    supervision, rows = "unlabelled" if at_labels is None else "weak", []
    for line, cells in table.rows:
        try:
            name = parse_filename(cells[at_name])
            if sum(map(bool, cells)) == 1:
                _check_single_cell(name)
        except ValueError as error:
            table.report(line, error)
            continue
        tags = [] if at_labels is None else parse_label(cells[at_labels]).split(",")
        for tag in dict.fromkeys(filter(None, map(str.strip, tags))) or [""]:
            rows.append(LabelRow(table.path, line, name, event_label=tag, supervision=supervision))
    return rows


def parse_filename(cell: str) -> str:
    if not cell:
        raise ValueError("the filename is empty")
    if is_total(cell):
        raise ValueError(f"{cell!r} is a sum: delete the row, or add a suffix if it is a recording")
    return text.unescape_formula(cell)


def is_total(cell: str) -> bool:
    return cell.lower().rstrip(":") in ("total", "totals", "grand total", "sum")


def _check_single_cell(name: str) -> None:
    """A comment, or a row with another separator, must not be read as a clip with no event."""
    if looks_like_a_row(name) or (name.endswith('"') and name.count('"') == 1):
        raise ValueError(f"{name[:80]!r} is one cell: separate the values as in the other lines")
    if name.startswith("#") and not has_audio_suffix(name):
        raise ValueError(f"{name[:80]!r} is a comment: move it above the first row")

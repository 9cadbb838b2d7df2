"""The folder that predictions are written to."""

import csv
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

import pandas as pd

from sed_aug.data.annotations import label_file_name, write_events
from sed_aug.data.annotations.rows import COLUMNS
from sed_aug.data.annotations.values import guarded
from sed_aug.data.score_files import TIME_DIGITS, score_file_names, written
from sed_aug.inference.predictor import Predictor
from sed_aug.inference.streams import whole_events
from sed_aug.metrics import ClipScores
from sed_aug.storage import replacing

EVENTS, DURATIONS, SCORES = "events.tsv", "durations.tsv", "scores"


class OutputFolder(ExitStack):
    """A recording's own files appear once it is done, and the tables of all when this is closed."""

    def __init__(
        self, folder: Path, names: Sequence[str], formats: Sequence[str], scores: bool
    ) -> None:
        super().__init__()
        self.folder, self.names, self.formats = folder, names, set(formats)
        self._score_names = score_file_names(names) if scores else {}
        self._tables: dict[str, TextIO] = {}

    def existing(self) -> list[Path]:
        """The files that would be replaced."""
        paths = [self.folder / DURATIONS, *[self.folder / EVENTS] * ("desed" in self.formats)]
        paths += [self.folder / SCORES / name for name in self._score_names.values()]
        paths += [path for name in self.names for path in self._label_files(name).values()]
        return [path for path in paths if path.exists()]

    def add(self, name: str, pieces: Iterable[ClipScores], model: Predictor) -> int:
        """Writes everything about one recording, and returns the number of its events."""
        duration = 0.0

        def measured(pieces: Iterable[ClipScores]) -> Iterator[ClipScores]:
            nonlocal duration
            for piece in pieces:
                duration = round(float(piece.edges[-1]), TIME_DIGITS)
                yield piece

        with ExitStack() as files:
            if self._score_names:
                path = self.folder / SCORES / self._score_names[name]
                pieces = written(pieces, model.classes, files.enter_context(replacing(path)))
            events = whole_events(measured(pieces), model.classes, model.threshold)
            rows = [(name, *event) for event in events] or [(name, math.nan, math.nan, "")]
            table = pd.DataFrame(rows, columns=COLUMNS).round(TIME_DIGITS)
            # First, so that a name which no table can hold fails only its own recording.
            header, text = _as_desed(table)
            for format, path in self._label_files(name).items():
                write_events(table, path, format, high_frequency=model.sample_rate / 2)
        if "desed" in self.formats:
            self._table(EVENTS, header).write(text)
        durations = self._table(DURATIONS, "filename\tduration")
        csv.writer(durations, delimiter="\t", lineterminator="\n").writerow(
            [guarded(name), duration]
        )
        return len(events)

    def _label_files(self, name: str) -> dict[str, Path]:
        own = self.formats - {"desed"}
        return {each: self.folder / each / label_file_name(name, each) for each in sorted(own)}

    def _table(self, name: str, header: str) -> TextIO:
        if name not in self._tables:
            path = self.enter_context(replacing(self.folder / name))
            self._tables[name] = self.enter_context(path.open("w", encoding="utf-8", newline=""))
            self._tables[name].write(f"{header}\n")
        return self._tables[name]


def _as_desed(table: pd.DataFrame) -> tuple[str, str]:
    """The header and the rows, so that the events of finished recordings need not be kept."""
    with TemporaryDirectory() as folder:
        write_events(table, path := Path(folder, EVENTS))
        header, _, rows = path.read_text(encoding="utf-8").partition("\n")
    return header, rows

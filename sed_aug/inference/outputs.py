"""The folder that predictions are written to."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

import pandas as pd

from sed_aug.data.annotations import FORMATS, label_file_name
from sed_aug.data.annotations.naming import is_label_file
from sed_aug.data.annotations.rows import COLUMNS
from sed_aug.data.annotations.values import guarded
from sed_aug.data.annotations.writing import events_text, tab_separated
from sed_aug.data.score_files import TIME_DIGITS, score_file_names, written
from sed_aug.features.folders import visible
from sed_aug.inference.predictor import Predictor
from sed_aug.inference.streams import whole_events
from sed_aug.metrics import ClipScores
from sed_aug.storage import replacing

EVENTS, DURATIONS, SCORES = "events.tsv", "durations.tsv", "scores"
PARTS = SCORES, EVENTS, *(each for each in FORMATS if each != "desed")  # the most telling first


class OutputFolder(ExitStack):
    """A recording's own files appear once it is done, and the tables of all when this is closed."""

    def __init__(
        self, folder: Path, names: Sequence[str], formats: Sequence[str], scores: bool
    ) -> None:
        super().__init__()
        if not folder.is_dir() and (folder.exists() or is_label_file(folder)):
            raise NotADirectoryError(f"predictions go into a folder, but {folder} names a file")
        self.folder, self.names, self.formats = folder, names, set(formats)
        self._score_names = score_file_names(names) if scores else {}
        self._tables: dict[str, TextIO] = {}
        self._done: list[str] = []

    def existing(self) -> list[Path]:
        """The files that would be replaced."""
        return [path for path in self._files(self.names) if path.exists()]

    def left_over(self) -> list[Path]:
        """Earlier predictions that lie among the new ones, and could be taken for them."""
        parts = [self.folder / part for part in PARTS]
        paths = [path for part in parts for path in (part, *visible(part, "**/*"))]
        new = set(self._files(self._done))
        return [path for path in paths if path.is_file() and path not in new]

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
            # Inside, so that a name which a table cannot hold leaves none of the files.
            header, _, text = events_text(table).partition("\n")
            for format, path in self._label_files(name).items():
                content = events_text(table, format, high_frequency=model.sample_rate / 2)
                files.enter_context(replacing(path)).write_bytes(content.encode())
        if "desed" in self.formats:
            self._table(EVENTS, header).write(text)
        length = tab_separated([(guarded(name), str(duration))])
        self._table(DURATIONS, "filename\tduration").write(length)
        self._done.append(name)
        return len(events)

    def _files(self, names: Sequence[str]) -> Iterator[Path]:
        if names:
            yield from (
                self.folder / DURATIONS,
                *[self.folder / EVENTS] * ("desed" in self.formats),
            )
        for name in names:
            if self._score_names:
                yield self.folder / SCORES / self._score_names[name]
            yield from self._label_files(name).values()

    def _label_files(self, name: str) -> dict[str, Path]:
        own = self.formats - {"desed"}
        return {each: self.folder / each / label_file_name(name, each) for each in sorted(own)}

    def _table(self, name: str, header: str) -> TextIO:
        if name not in self._tables:
            path = self.enter_context(replacing(self.folder / name))
            self._tables[name] = self.enter_context(path.open("w", encoding="utf-8", newline=""))
            self._tables[name].write(f"{header}\n")
        return self._tables[name]

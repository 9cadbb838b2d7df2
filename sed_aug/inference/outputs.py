"""Names the recordings to predict, and writes their predictions to a folder."""

import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd

from sed_aug.audio.files import audio_info
from sed_aug.audio.folders import find_audio_files
from sed_aug.data.annotations.cells import escape_formula
from sed_aug.data.annotations.naming import WRITE_FORMATS, is_label_file, label_file_name
from sed_aug.data.annotations.tables import COLUMNS
from sed_aug.data.annotations.writing import format_events, format_tsv
from sed_aug.data.manifest import (
    MANIFEST,
    ListedFile,
    Manifest,
    PredictedRecording,
    checksum,
    read_manifest,
    write_manifest,
)
from sed_aug.data.score_files import TIME_DIGITS, score_file_names, write_scores
from sed_aug.inference.predictor import Predictor
from sed_aug.inference.streaming import detect_events_in_pieces
from sed_aug.metrics import ClipScores
from sed_aug.storage import lock_folder, refuse_to_replace

EVENTS, DURATIONS, SCORES = "events.tsv", "durations.tsv", "scores"
CLIP_SCORES = "clip_scores.tsv"
# The forms in which a folder can hold predictions. `evaluate` reads the first that is there.
PARTS = (SCORES, EVENTS, *(name for name in WRITE_FORMATS if name != "desed"))

_STAGING = ".unfinished_prediction"


def find_recordings(paths: Sequence[Path]) -> tuple[dict[str, Path], list[str]]:
    """Return the recordings by name, and a message for each of `paths` that has none.

    A recording's name is its path within the folder that holds all `paths`.
    """
    found: dict[str, Path] = {}
    folders, problems = [], []
    for path in paths:
        files = find_audio_files(path) if path.is_dir() else [path]
        if not path.exists():  # it may be a mistyped run, which would change every result
            raise FileNotFoundError(f"there is no file or folder {path}")
        if not files:
            problems.append(f"{path} holds no audio file")
        else:
            folders.append(os.path.abspath(path if path.is_dir() else path.parent))
            found |= {os.path.abspath(file): file for file in files}
    root = os.path.commonpath(folders) if folders else ""
    return {Path(name).relative_to(root).as_posix(): found[name] for name in found}, problems


class PredictionFolder:
    """Writes predictions to a hidden subfolder, until `finish` moves all of them into place."""

    def __init__(
        self,
        folder: Path,
        recordings: Mapping[str, Path],
        formats: Sequence[str],
        scores: bool,
        tags: bool,
    ) -> None:
        if not folder.is_dir() and (folder.exists() or is_label_file(folder)):
            raise NotADirectoryError(f"predictions go into a folder, but {folder} names a file")
        self.folder, self.recordings = folder, recordings
        self._tables = [DURATIONS, EVENTS] if "desed" in formats else [DURATIONS]
        self._tables += [CLIP_SCORES] * tags
        self._tags: list[list[str]] = []
        self._label_formats = sorted(set(formats) - {"desed"})
        self._score_names = score_file_names([*recordings]) if scores else {}
        self._new = folder / _STAGING / "new"
        self._earlier: Manifest | None = None
        self._done: dict[str, PredictedRecording] = {}

    @contextmanager
    def lock(self, overwrite: bool) -> Iterator[None]:
        """Check that the folder can be written and lock it. Unfinished files are removed."""
        with lock_folder(self.folder):
            paths = [self.folder / name for name in (*self._list_files(self.recordings), MANIFEST)]
            if not overwrite:
                refuse_to_replace(paths, "--overwrite")
            folders = {folder for path in paths for folder in path.parents}
            if obstacles := [*filter(Path.is_dir, paths), *filter(Path.is_file, folders)]:
                raise FileExistsError(f"{obstacles[0]} is in the way: choose another --output")
            self._earlier = read_manifest(self.folder)
            # A process that was killed may have left its files.
            shutil.rmtree(self.folder / _STAGING, ignore_errors=True)
            try:
                yield
            finally:
                shutil.rmtree(self.folder / _STAGING, ignore_errors=True)

    def add(
        self,
        name: str,
        pieces: Iterable[ClipScores],
        get_clip_scores: Callable[[], dict[str, float]],
        model: Predictor,
    ) -> int:
        """Write the predictions for one recording, and return the number of its events."""
        duration = 0.0

        def track_duration(pieces: Iterable[ClipScores]) -> Iterator[ClipScores]:
            nonlocal duration
            for piece in pieces:
                duration = round(float(piece.edges[-1]), TIME_DIGITS)
                yield piece

        paths = {
            part: _make_parent(self._new / file) for part, file in self._name_files_of(name).items()
        }
        if SCORES in paths:
            pieces = write_scores(pieces, model.classes, paths[SCORES])
        events = detect_events_in_pieces(track_duration(pieces), model.postprocessing)
        rows = [(name, *event) for event in events] or [(name, math.nan, math.nan, "", math.nan)]
        table = pd.DataFrame(rows, columns=[*COLUMNS, "confidence"])
        # Rounded up, a confidence is above the same thresholds as before.
        table["confidence"] = np.ceil(table.confidence * 1e6) / 1e6
        table = table.round(TIME_DIGITS)
        # Raven refuses a box that reaches above the recording's highest frequency.
        highest = audio_info(self.recordings[name]).sample_rate / 2
        bands = [model.bands.get(label, (0, 0)) for label in table.event_label]
        boxes = table.copy()
        boxes[["low_freq", "high_freq"]] = np.minimum(np.round(bands, 1), highest)
        for format in self._label_formats:
            paths[format].write_bytes(
                format_events(boxes if format == "raven" else table, format).encode()
            )
        lines = format_events(table).partition("\n")[2]
        _make_parent(self._rows_path(len(self._done))).write_bytes(lines.encode())
        self._tags.append([escape_formula(name), *map("{:.9g}".format, get_clip_scores().values())])
        self._done[name] = PredictedRecording(os.path.abspath(self.recordings[name]), duration)
        return len(events)

    def would_lose_predictions(self) -> bool:
        """Whether the folder may hold predictions for a recording that has no new ones."""
        if self._earlier is None:
            return any((self.folder / name).exists() for name in self._list_files(self.recordings))
        return not self._earlier.recordings.keys() <= self._done.keys()

    def finish(self, model: Predictor) -> None:
        """Replace the earlier prediction with the recordings that are done."""
        lengths = [(escape_formula(name), str(each.duration)) for name, each in self._done.items()]
        durations = format_tsv([("filename", "duration"), *lengths])
        _make_parent(self._new / DURATIONS).write_bytes(durations.encode())
        with (self._new / EVENTS).open("wb") as file:
            file.write(format_tsv([[*COLUMNS, "confidence"]]).encode())
            file.writelines(
                self._rows_path(number).read_bytes() for number in range(len(self._done))
            )
        tags = format_tsv([["filename", *map(escape_formula, model.classes)], *self._tags])
        (self._new / CLIP_SCORES).write_bytes(tags.encode())
        files = {
            file: ListedFile(recording, checksum(self._new / file))
            for file, recording in self._list_files(self._done).items()
        }
        manifest = Manifest(
            os.path.abspath(model.checkpoint),
            checksum(model.checkpoint),
            model.classes,
            model.threshold,
            model.collar,
            model.median_seconds,
            model.window_seconds,
            model.channel,
            self._done,
            files,
            {os.path.abspath(each.checkpoint): checksum(each.checkpoint) for each in model.others},
            os.path.abspath(model.tuning_path) if model.tuning_path else None,
            model.postprocessing,
        )
        write_manifest(manifest, self._new)
        self._replace_files([MANIFEST, *files])

    def _replace_files(self, new: list[str]) -> None:
        """Move all old files out first, so that even a killed process never mixes old and new."""
        stale = self._find_stale_files(set(new))
        old = [*stale, *(name for name in reversed(new) if os.path.lexists(self.folder / name))]
        moves = [(self.folder / name, self.folder / _STAGING / "old" / name) for name in old]
        moves += [(self._new / name, self.folder / name) for name in new]
        done = []
        try:
            for source, target in moves:
                done.append((source, target))
                shutil.move(source, _make_parent(target))
        except BaseException:
            for source, target in reversed(done):
                if not os.path.lexists(source):
                    shutil.move(target, source)
                elif target.is_file():  # a move to another disk left a partial copy
                    target.unlink()
            raise
        for name in stale:
            with suppress(OSError):  # it stops at the first folder that is not empty
                os.removedirs((self.folder / name).parent)

    def _find_stale_files(self, new: set[str]) -> list[str]:
        """Return the earlier files that are not replaced, except those that the user edited."""
        return [
            name
            for name, entry in (self._earlier.files if self._earlier else {}).items()
            if name not in new and (self.folder / name).is_file()
            if checksum(self.folder / name) == entry.sha256
        ]

    def _rows_path(self, number: int) -> Path:
        """Return the temporary file for one recording's rows of the table of events."""
        return self.folder / _STAGING / f"{number}.rows"

    def _list_files(self, recordings: Iterable[str]) -> dict[str, str | None]:
        """Map each file's path within the folder to its recording, or to None if it has all."""
        separate = {
            file: name for name in recordings for file in self._name_files_of(name).values()
        }
        return {**dict.fromkeys(self._tables), **separate}

    def _name_files_of(self, name: str) -> dict[str, str]:
        files = {each: label_file_name(name, each) for each in self._label_formats}
        if self._score_names:
            files[SCORES] = self._score_names[name]
        return {part: f"{part}/{file}" for part, file in files.items()}


def _make_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path

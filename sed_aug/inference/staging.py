"""The hidden folder in which predictions wait, so that a killed process loses none of them."""

import errno
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sed_aug.data.manifest import (
    Manifest,
    PredictedRecording,
    checksum,
    read_manifest,
    write_manifest,
)
from sed_aug.inference.shared_tables import Rows
from sed_aug.storage import atomic_write

_STAGING = ".unfinished_prediction"


class StagedRecording(NamedTuple):
    recording: PredictedRecording
    files: dict[str, str]  # their checksums, by path within the folder
    former_name: str | None  # if the recording has been renamed
    start: int = 0  # of its line in the journal, which also holds its rows


class Staging:
    """Files wait in `new`, and a journal gets a line for each recording that is complete.

    The manifest beside the journal has its settings, and its version is that of this folder.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._root = folder, folder / _STAGING
        self.new, self._moves = self._root / "new", self._root / "moves.json"
        self.done: dict[str, StagedRecording] = {}
        if self._moves.exists():
            moves = json.loads(self._moves.read_bytes())
            source, target = (folder / name for name in moves[-1])
            if target.exists() and not source.exists():
                self.clear()
            else:
                self._undo(moves)
        self.settings = read_manifest(self._root)

    def resume(self, settings: Manifest, is_same: bool, replaces: bool) -> None:
        """Take over the recordings of an earlier process that had the same settings and aim."""
        self._journal = self._root / ("replacing.jsonl" if replaces else "adding.jsonl")
        self._end = 0
        if not (is_same and self._journal.exists()):
            self.clear()
            write_manifest(settings, self._root)
            self._journal.touch()
        with self._journal.open("rb") as file, suppress(ValueError):  # the last line may be cut
            for line in file:
                name, recording, files, former, _ = json.loads(line[: line.index(b"\n")])
                paths = {self.new / file: digest for file, digest in files.items()}
                if all(path.is_file() and checksum(path) == paths[path] for path in paths):
                    entry = PredictedRecording(**recording), files, former, self._end
                    self.done[name] = StagedRecording(*entry)
                self._end += len(line)

    def add(self, name: str, entry: StagedRecording, rows: Mapping[str, Rows]) -> None:
        line = [name, entry.recording._asdict(), entry.files, entry.former_name, rows]
        with self._journal.open("r+b") as file:
            file.truncate(self._end)
            file.seek(self._end)
            size = file.write(json.dumps(line).encode() + b"\n")
        self.done[name] = entry._replace(start=self._end)
        self._end += size

    def read_rows(self, table: str, names: Iterable[str]) -> Iterator[Rows]:
        with self._journal.open("rb") as file:
            for name in names:
                file.seek(self.done[name].start)
                yield json.loads(file.readline())[-1][table]

    def replace(self, removed: Sequence[str], new: Sequence[str], aside: Mapping[str, str]) -> None:
        """Move all old files out first, so that even a killed process never mixes old and new.

        Old files go to their path in `aside`, if they have one.
        """
        old = [*removed, *(name for name in reversed(new) if os.path.lexists(self._folder / name))]
        moves = [[name, aside.get(name, f"{_STAGING}/old/{name}")] for name in old]
        moves += [[f"{_STAGING}/new/{name}", name] for name in new]
        with atomic_write(self._moves) as unfinished:
            unfinished.write_text(json.dumps(moves))
        try:
            for source, target in moves:
                _move(self._folder / source, self._folder / target)
        except BaseException:
            self._undo(moves)
            raise
        self.clear()
        for name in removed:
            with suppress(OSError):  # it stops at the first folder that is not empty
                os.removedirs((self._folder / name).parent)

    def close(self) -> None:
        """Remove the hidden folder, unless the next process can use what is in it."""
        if not (self.done or self._moves.exists()):
            self.clear()

    def clear(self) -> None:
        # The journal goes first: it must not be resumed once a part of the rest is gone.
        for path in *self._root.glob("*.jsonl"), self._moves:
            path.unlink(missing_ok=True)
        shutil.rmtree(self._root, ignore_errors=True)
        self.done = {}

    def _undo(self, moves: Sequence[Sequence[str]]) -> None:
        paths = [(self._folder / source, self._folder / target) for source, target in moves]
        # A path that two moves share is free again by the time that the earlier one is undone.
        for source, target in reversed(paths):
            if not os.path.lexists(source) and os.path.lexists(target):
                _move(target, source)
        self._moves.unlink()


def _move(source: Path, target: Path) -> None:
    """Unlike `shutil.move`, this never leaves half a file in a subfolder on another disk."""
    try:
        source.replace(make_parent(target))
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with atomic_write(target) as unfinished:
            shutil.copy2(source, unfinished)
        source.unlink()


def make_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path

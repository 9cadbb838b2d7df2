"""Deciding what a folder of predictions lacks, and adding it without losing the user's edits."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from sed_aug.data.annotations.naming import is_label_file, label_file_name
from sed_aug.data.manifest import (
    MANIFEST,
    ListedFile,
    Manifest,
    PredictedRecording,
    checksum,
    list_differences,
    read_manifest,
    write_manifest,
)
from sed_aug.data.score_files import score_file_names
from sed_aug.inference import outputs
from sed_aug.inference.outputs import CLIP_SCORES, DURATIONS, EVENTS, SCORES, TABLES
from sed_aug.inference.predictor import Predictor
from sed_aug.inference.recording_names import continue_names, has_same_audio, make_stamp
from sed_aug.inference.shared_tables import SharedTable, digest_rows
from sed_aug.inference.staging import StagedRecording, Staging, make_parent
from sed_aug.metrics import ClipScores
from sed_aug.storage import lock_folder, refuse_to_replace

EDITED = "edited"

_START_AGAIN = "choose another --output, or pass --overwrite, which keeps the files that you edited"


@contextmanager
def open_prediction_folder(
    folder: Path,
    model: Predictor,
    found: Mapping[str, Path],
    formats: Sequence[str],
    scores: bool,
    overwrite: bool,
) -> Iterator["PredictionFolder"]:
    """Lock the folder, and check that the recordings in `found` can be added to it."""
    if not folder.is_dir() and (folder.exists() or is_label_file(folder)):
        raise NotADirectoryError(f"predictions go into a folder, but {folder} names a file")
    parts = {DURATIONS, *(EVENTS if name == "desed" else name for name in formats)}
    parts |= {*[SCORES] * scores, *[CLIP_SCORES] * model.is_tagger}
    with lock_folder(folder):
        staging = Staging(folder)
        output = PredictionFolder(folder, staging, model, overwrite)
        try:
            output.plan(found, parts)
            yield output
        finally:
            staging.close()


class PredictionFolder:
    """`add` predicts a recording into a hidden subfolder, and `finish` moves all into place.

    A part is one of the tables of all recordings, or a subfolder with a file for each recording.

    Attributes:
        pending: The parts that each recording needs, by the name that it has in the folder.
        problems: A message for each recording that must not be predicted again.
    """

    def __init__(self, folder: Path, staging: Staging, model: Predictor, overwrite: bool) -> None:
        self.folder, self._staging, self._model = folder, staging, model
        self._overwrite, self._settings = overwrite, _describe(model)
        self._earlier = read_manifest(folder)
        made_with = self._earlier or staging.settings
        if not overwrite and made_with and (found := list_differences(made_with, self._settings)):
            raise ValueError(
                f"{folder} holds predictions for which {', and '.join(found)}: use the same model "
                f"and settings, {_START_AGAIN}"
            )
        is_same = bool(staging.settings and not list_differences(staging.settings, self._settings))
        staging.resume(self._settings, is_same, replaces=overwrite and self._earlier is not None)

        kept = self._earlier if self._earlier and not overwrite else self._settings
        gone = {table for table in TABLES if not (folder / table).exists()}
        self._files = {file: each for file, each in kept.files.items() if file not in gone}
        self.recordings = {
            name: each._replace(rows={k: v for k, v in each.rows.items() if k not in gone})
            for name, each in kept.recordings.items()
        }
        self._by_checksum = {each.sha256: name for name, each in self.recordings.items()}
        self._score_files = {
            each.recording: file for file, each in self._files.items() if _get_part(file) == SCORES
        }
        self._edited_rows: dict[str, set[str]] = {}
        self.pending: dict[str, set[str]] = {}
        self.problems: list[str] = []

    def plan(self, found: Mapping[str, Path], asked: set[str]) -> None:
        """Find the pending recordings. Whatever would stop `finish` is raised before the work."""
        done = self._staging.done
        known = self.recordings | {name: each.recording for name, each in done.items()}
        names = continue_names(found, {} if self._overwrite else known)
        self.audio = {names[key]: path for key, path in found.items()}
        self._clip_ids = {name: key for key, name in names.items()}
        for name in done.keys() - self.audio.keys() if self._overwrite else ():
            del done[name]
        # New recordings get every part that the folder has, so that each part stays complete.
        self._parts = asked | {
            part for part in {*map(_get_part, self._files)} if (self.folder / part).exists()
        }
        if SCORES in self._parts.union(*map(_list_parts, done.values())):
            every = score_file_names([*dict.fromkeys([*known, *self.audio])])
            usual = {name: f"{SCORES}/{file}" for name, file in every.items()}
            self._score_files = usual | self._score_files
        self._refuse_events_without_confidences()
        for name in self.audio:
            try:
                parts = self._find_needed_parts(name, asked)
            except (EditError, PermissionError) as error:
                self.problems.append(str(error))
                parts = set()
            entry = done.get(name)
            if entry and parts and self._is_unchanged(name, entry.recording):
                moved = entry.recording._replace(path=os.path.abspath(self.audio[name]))
                done[name] = entry._replace(recording=moved)
                parts = set() if parts <= _list_parts(entry) else parts | _list_parts(entry)
            elif entry:
                del done[name]
            if parts:
                self.pending[name] = parts
        self._check_targets()

    def _find_needed_parts(self, name: str, asked: set[str]) -> set[str]:
        path = self.audio[name]
        if (known := self.recordings.get(name)) is None:
            return self._parts
        if known.sha256 is None:  # An earlier version wrote no confidences.
            own = self._name_files(name, self._parts)
            return self._parts - {part for part, file in own.items() if self._is_edited(file)}
        if not self._is_unchanged(name, known):
            self._refuse_to_lose_edits(name, f"{path} has changed")
            return self._parts
        self.recordings[name] = known._replace(path=os.path.abspath(path), stamp=make_stamp(path))
        files = self._name_files(name, asked)
        there = {
            p for p, file in files.items() if file in self._files and (self.folder / file).exists()
        }
        return asked - there - known.rows.keys()

    def _is_unchanged(self, name: str, known: PredictedRecording) -> bool:
        is_same = has_same_audio(self.audio[name], known)
        return is_same and self._hash_embeddings(name) == known.embeddings_sha256

    def _hash_embeddings(self, name: str) -> str | None:
        stream = self._model.embeddings
        path = stream.path(self._clip_ids[name]) if stream else None
        return checksum(path) if path and path.is_file() else None

    def _refuse_events_without_confidences(self) -> None:
        """Beside rows with confidences, those of an earlier version would be read as certain."""
        older = {name for name, each in self.recordings.items() if each.sha256 is None}
        if (
            older
            and EVENTS in self._files
            and (older - self.audio.keys() or self._is_edited(EVENTS))
        ):
            raise ValueError(
                f"{self.folder / EVENTS} is from an earlier version and has no confidences, and "
                f"it has edits or recordings that are not named now: move it away, {_START_AGAIN}"
            )

    def _refuse_to_lose_edits(self, name: str, cause: str) -> None:
        files = filter(self._is_edited, self._name_files(name, self._parts).values())
        places = [f"move {self.folder / file} away" for file in files]
        places += [
            f"cut the rows of {name} out of {self.folder / table}"
            for table in TABLES
            if name in self._find_edited_rows(table)
        ]
        if places:
            raise EditError(
                f"{cause}, but you have edited its earlier predictions, so they are kept. To "
                f"predict it again, {' and '.join(places)}"
            )

    def _check_targets(self) -> None:
        wanted = {name: _list_parts(each) for name, each in self._staging.done.items()}
        wanted |= self.pending
        owners: dict[str, str | None] = {
            file: name for name in wanted for file in self._name_files(name, wanted[name]).values()
        }
        owners |= {table: None for table in TABLES if any(table in p for p in wanted.values())}
        if not self._overwrite:
            listed = {file: each.recording for file, each in self._files.items()}
            foreign = (file for file, name in owners.items() if listed.get(file, "") != name)
            refuse_to_replace((self.folder / file for file in foreign), "--overwrite")
        for file in *owners, MANIFEST:
            path = self.folder / file
            if (
                obstacle := path
                if path.is_dir()
                else next(filter(Path.is_file, path.parents), None)
            ):
                raise FileExistsError(f"{obstacle} is in the way: choose another --output")
        for table in owners.keys() & TABLES:
            self._find_edited_rows(table)

    def add(self, name: str, watch: Callable[[Iterator[ClipScores]], Iterator[ClipScores]]) -> int:
        """Predict a pending recording, and return the number of its events."""
        path, parts, model = self.audio[name], self.pending[name], self._model
        self._staging.done.pop(name, None)
        pieces, get_clip_scores = model.stream_and_tag(path, None, self._clip_ids[name])
        stamp, digest = make_stamp(path), checksum(path)
        former = None if name in self.recordings else self._by_checksum.get(digest)
        if former and (former in self.audio or os.path.exists(self.recordings[former].path)):
            former = None
        if former:  # Under two names, its events would be counted twice.
            self._refuse_to_lose_edits(former, f"{former} has become {path}")
        files = self._name_files(name, parts)
        paths = {part: make_parent(self._staging.new / file) for part, file in files.items()}
        events, duration = outputs.write_files(name, path, watch(pieces), model, paths)
        place = os.path.abspath(path)
        rows = outputs.make_rows(name, Path(place), events, duration, get_clip_scores())
        rows = {table: each for table, each in rows.items() if table in parts}
        digests = {table: digest_rows(each[0], each[1:]) for table, each in rows.items()}
        embeddings = self._hash_embeddings(name)
        recording = PredictedRecording(place, duration, digest, stamp, embeddings, digests)
        checksums = {files[part]: checksum(path) for part, path in paths.items()}
        self._staging.add(name, StagedRecording(recording, checksums, former), rows)
        return len(events)

    def would_be_worse(self) -> bool:
        """Whether `finish` would leave no predictions, or replace some by none."""
        done = self._staging.done
        if self._earlier is None and self._overwrite:
            files = (self._name_files(name, self._parts).values() for name in self.audio)
            names = [*self._parts.intersection(TABLES), *(file for own in files for file in own)]
            return not done or any((self.folder / name).exists() for name in names)
        earlier = self._earlier.recordings.keys() if self._earlier else set()
        return not (done or self.recordings) or not earlier <= {*done, *self.recordings}

    def finish(self) -> Path | None:
        """Move the new predictions into place. Return where edited files went, if any did."""
        done, staged = self._staging.done, self._staging.new
        renamed = {each.former_name for each in done.values() if each.former_name}
        files = {file: each for file, each in self._files.items() if each.recording not in renamed}
        recordings = {name: each for name, each in self.recordings.items() if name not in renamed}
        for name, (recording, checksums, *_) in done.items():
            earlier_rows = recordings[name].rows if name in recordings else {}
            recordings[name] = recording._replace(rows={**earlier_rows, **recording.rows})
            files |= {file: ListedFile(name, digest) for file, digest in checksums.items()}
        new = [file for each in done.values() for file in each.files]
        at_risk = [file for file in new if self._is_edited(file)]

        self._edited_rows = {}  # The user may have gone on editing.
        for table in TABLES:
            added = [name for name, each in done.items() if table in each.recording.rows]
            if added or (renamed and table in files):
                dropped, is_edited = {*added, *renamed}, self._is_edited(table)
                is_kept = table in self._files
                if is_edited and (not is_kept or dropped & self._find_edited_rows(table)):
                    at_risk.append(table)
                rows = self._staging.read_rows(table, added)
                columns = outputs.list_columns(table, self._model.classes, added)
                source = (self.folder if is_kept else staged / "none") / table
                SharedTable(source, columns).write(
                    make_parent(staged / table), dropped, columns, rows
                )
                if not (is_kept and is_edited):  # An edited table stays an edited one.
                    files[table] = ListedFile(None, checksum(staged / table))
                new.append(table)

        self.recordings = recordings
        manifest = self._settings._replace(recordings=recordings, files=files)
        if not new and manifest == self._earlier:
            return None
        write_manifest(manifest, staged)
        listed = self._earlier.files if self._earlier else {}
        stale = [file for file in listed if file not in files and (self.folder / file).is_file()]
        place = next(
            f"{EDITED}/{n}" for n in count(1) if not (self.folder / f"{EDITED}/{n}").exists()
        )
        aside = {
            f: f"{place}/{f}" for f in at_risk if checksum(self.folder / f) != checksum(staged / f)
        }
        self._staging.replace([f for f in stale if not self._is_edited(f)], [MANIFEST, *new], aside)
        return self.folder / place if aside else None

    def _is_edited(self, file: str) -> bool:
        """Whether the folder has this file, and `predict` did not write it like this."""
        listed = self._earlier.files.get(file) if self._earlier else None
        path = self.folder / file
        return path.is_file() and (listed is None or checksum(path) != listed.sha256)

    def _find_edited_rows(self, table: str) -> set[str]:
        """Return the recordings that have rows in the table which `predict` did not write."""
        if table not in self._edited_rows:
            digests: Mapping[str, int] = {}
            if table in self._files and self._is_edited(table):
                columns = outputs.list_columns(table, self._model.classes, ())
                digests = SharedTable(self.folder / table, columns).digest_recordings()
            written = {name: each.rows.get(table) for name, each in self.recordings.items()}
            self._edited_rows[table] = {k for k in digests if digests[k] != written.get(k)}
        return self._edited_rows[table]

    def _name_files(self, name: str, parts: Iterable[str]) -> dict[str, str]:
        """Return the path within the folder of a recording's own file in each part."""
        return {
            part: self._score_files[name]
            if part == SCORES
            else f"{part}/{label_file_name(name, part)}"
            for part in parts
            if part not in TABLES
        }


class EditError(ValueError):
    """Predicting a recording again would replace what the user has edited."""


def _describe(model: Predictor) -> Manifest:
    """Return the manifest of a folder without recordings."""
    return Manifest(
        os.path.abspath(model.checkpoint),
        checksum(model.checkpoint),
        model.classes,
        model.threshold,
        model.collar,
        model.median_seconds,
        model.window_seconds,
        model.channel,
        {},
        {},
        {os.path.abspath(each.checkpoint): checksum(each.checkpoint) for each in model.others},
        os.path.abspath(model.tuning_path) if model.tuning_path else None,
        model.postprocessing,
    )


def _get_part(file: str) -> str:
    return file.partition("/")[0]


def _list_parts(entry: StagedRecording) -> set[str]:
    return {*map(_get_part, entry.files), *entry.recording.rows}

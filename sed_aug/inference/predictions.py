"""Reads predictions: a folder that `predict` wrote, or any tool's events or scores."""

import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sed_aug.data.annotations.readers import read_durations
from sed_aug.data.annotations.reading import read_events
from sed_aug.data.clip_score_tables import ClipScoreTable, has_clip_scores, read_clip_scores
from sed_aug.data.manifest import MANIFEST, Manifest, checksum, read_manifest
from sed_aug.data.score_files import find_score_files, read_scores
from sed_aug.events import Event
from sed_aug.inference.outputs import CLIP_SCORES, DURATIONS, EVENTS, PARTS, SCORES
from sed_aug.inference.pairing import pair_names
from sed_aug.metrics import ClipScores


class EventLists(NamedTuple):
    """The events of each clip and their confidences, which are 1 if the files give none."""

    events: dict[str, list[Event]]
    confidences: dict[str, list[float]]
    without_length: int  # the number of events with no length, which are left out
    has_confidences: bool


_NO_EVENTS = EventLists({}, {}, 0, has_confidences=False)


class Predictions(NamedTuple):
    """Predictions on disk. If there are frame scores, `event_lists` is only used to check them."""

    source: Path
    score_files: dict[str, Path]
    event_lists: EventLists
    durations: dict[str, float]  # as `predict` measured them
    manifest: Manifest | None = None
    clip_scores: ClipScoreTable | None = None
    edited_files: Sequence[str] = ()  # those that have changed since `predict` wrote them

    @property
    def kind(self) -> str:
        if self.clip_scores or self.score_files:
            return "clip scores" if self.clip_scores else "frame scores"
        return "detections with confidences" if self.event_lists.has_confidences else "detections"

    @property
    def clips(self) -> Collection[str]:
        if self.clip_scores:
            return self.clip_scores.scores
        return self.score_files or self.event_lists.events

    @property
    def is_plain_list(self) -> bool:
        """Whether these are another tool's events, which may omit the clips that have none."""
        return not (self.clip_scores or self.score_files or self.durations)


def read_event_lists(path: Path, **options: Any) -> EventLists:
    """Read detections. `options` are the arguments of `read_events`."""
    table = read_events(path, **options)
    if "supervision" in table.columns:
        untimed = table.filename[table.supervision != "strong"]
        raise ValueError(
            f"{path} has weak labels or unlabelled clips, such as {untimed.iloc[0]}, but "
            "predictions must be scores, or events with onsets and offsets. They come first, and "
            "the labels second"
        )
    return list_events(table)


def read_own_events(path: Path, format: str) -> EventLists:
    """Read a file that `predict` wrote. A user's verdicts in it are no part of the predictions."""
    return read_event_lists(path, format=format, columns={"valid": None})


def list_events(table: pd.DataFrame) -> EventLists:
    """Sort the timed rows of a table of `read_events` by clip."""
    if not (has_confidences := "confidence" in table.columns):
        table["confidence"] = 1.0
    events: dict[str, list[Event]] = {name: [] for name in table.filename.unique()}
    confidences: dict[str, list[float]] = {name: [] for name in events}
    with_length = table[table.offset > table.onset]
    columns = "filename", "onset", "offset", "event_label", "confidence"
    for name, onset, offset, label, value in zip(
        *(with_length[column].tolist() for column in columns), strict=True
    ):
        events[name].append(Event(onset, offset, label))
        confidences[name].append(value)
    return EventLists(
        events, confidences, int((table.offset == table.onset).sum()), has_confidences
    )


def find_prediction_folder(path: Path) -> tuple[Path, Manifest] | None:
    """Return the folder that `predict` wrote, if `path` is that folder or one of its parts."""
    absolute = Path(os.path.abspath(path))
    for folder in absolute, *absolute.parents:
        inside = absolute.relative_to(folder).parts
        is_part = not inside or inside[0] in (CLIP_SCORES, *PARTS)
        if is_part and (manifest := read_manifest(folder)):
            return folder, manifest
    return None


def open_predictions(path: Path, for_tags: bool = False, **options: Any) -> Predictions:
    """Open the predictions at `path`, which may also be a part of the folder that `predict` wrote.

    With `for_tags`, a folder's clip scores come before its other parts. `options` are the
    arguments of `read_events` for another tool's events. None is left out.
    """
    options = {name: value for name, value in options.items() if value is not None}
    if not path.exists():
        raise FileNotFoundError(f"there is no file or folder {path}")
    if found := find_prediction_folder(path):
        return _open_with_manifest(*found, path, for_tags)
    table = path / CLIP_SCORES if for_tags and path.is_dir() else path
    if not options and has_clip_scores(table):
        return Predictions(table, {}, _NO_EVENTS, {}, clip_scores=read_clip_scores(table))
    parts = [path / name for name in PARTS if (path / name).exists()]
    if parts and (path / DURATIONS).is_file():
        return _open_without_manifest(path, parts, options)
    files = {} if options else find_score_files(path)
    return Predictions(path, files, _NO_EVENTS if files else _read_detections(path, options), {})


def read_frame_scores(
    predictions: Predictions, names: Collection[str]
) -> tuple[dict[str, ClipScores], list[str]]:
    """Return the frame scores of these clips, and the classes of their rows."""
    scores, classes = read_scores({name: predictions.score_files[name] for name in names})
    _require_same_run(predictions, scores, classes)
    return scores, classes


def _require_same_run(
    predictions: Predictions, scores: Mapping[str, ClipScores], classes: Sequence[str]
) -> None:
    """Raise unless some threshold turns `scores` into the events in the same folder."""
    if not predictions.event_lists.events:
        return
    rows = {name: row for row, name in enumerate(classes)}
    lowest_detected, highest_other = np.inf, -np.inf
    for clip, (values, edges) in scores.items():
        detected, centres = np.zeros(values.shape, bool), (edges[:-1] + edges[1:]) / 2
        for onset, offset, label in predictions.event_lists.events[clip]:
            if label not in rows:
                raise _make_mixed_runs_error(predictions.source.parent)
            detected[rows[label], slice(*np.searchsorted(centres, [onset, offset]))] = True
        lowest_detected = values.min(initial=lowest_detected, where=detected)
        highest_other = values.max(initial=highest_other, where=~detected)
    if lowest_detected < highest_other:
        raise _make_mixed_runs_error(predictions.source.parent)


def _open_with_manifest(
    folder: Path, manifest: Manifest, path: Path, for_tags: bool
) -> Predictions:
    """Read only the files that the manifest lists, and ignore all others in the folder."""
    inside = Path(os.path.abspath(path)).relative_to(folder)
    part = inside if inside.parts else Path(_choose_part(folder, manifest, for_tags))
    files = {
        folder / name: entry.recording
        for name, entry in manifest.files.items()
        if Path(name).is_relative_to(part)
    }
    if not (files and (part.name == CLIP_SCORES or (folder / part).exists())):
        raise ValueError(
            f"{path} holds none of the predictions that {folder / MANIFEST} lists. To evaluate "
            "files from another run, move them out of that folder"
        )
    if missing := [file for file in files if not file.is_file()]:
        raise FileNotFoundError(
            f"{missing[0]} belongs to these predictions and is missing: run predict again"
        )
    source = path if inside.parts else path / part
    durations = {name: each.duration for name, each in manifest.recordings.items()}
    edited = [
        name
        for name, entry in manifest.files.items()
        if folder / name in files and checksum(folder / name) != entry.sha256
    ]
    found = Predictions(source, {}, _NO_EVENTS, durations, manifest, edited_files=edited)
    by_recording = {name: file for file, name in files.items() if name}
    if part.parts[0] == SCORES:
        return found._replace(score_files=by_recording)
    if part.parts[0] == CLIP_SCORES:
        found = found._replace(clip_scores=read_clip_scores(source, manifest.classes))
    elif part.parts[0] == EVENTS:
        event_lists = read_own_events(source, "desed")
        # A user who deletes a recording's last detection leaves no row for it.
        for name in _list_recordings(manifest, EVENTS) - event_lists.events.keys():
            event_lists.events[name], event_lists.confidences[name] = [], []
        found = found._replace(event_lists=event_lists)
    else:
        found = found._replace(event_lists=_read_label_files(by_recording, part.parts[0]))
    if unknown := [name for name in found.clips if name not in durations]:
        raise ValueError(f"{source} has rows for {unknown[0]}, which predict did not write there")
    return found


def _choose_part(folder: Path, manifest: Manifest, for_tags: bool) -> str:
    """Return the first part with the most recordings. A later call may have begun a new one."""
    if for_tags and CLIP_SCORES in manifest.files:
        return CLIP_SCORES  # the highest frame scores would give other figures
    parts = [part for part in PARTS if (folder / part).exists()]
    return max(parts, key=lambda part: len(_list_recordings(manifest, part)), default=EVENTS)


def _list_recordings(manifest: Manifest, part: str) -> set[str]:
    if part in manifest.files:  # Before there were digests of rows, a table had all recordings.
        recordings = manifest.recordings.items()
        return {name for name, each in recordings if part in each.rows or each.sha256 is None}
    files = manifest.files.items()
    return {
        each.recording for name, each in files if each.recording and name.startswith(f"{part}/")
    }


def _read_label_files(files: Mapping[str, Path], format: str) -> EventLists:
    """Read one file for each recording, whatever name the file itself gives it."""
    events, confidences, without_length, has_confidences = {}, {}, 0, False
    for name, file in files.items():
        in_file = read_own_events(file, format)
        events[name] = [*chain.from_iterable(in_file.events.values())]
        confidences[name] = [*chain.from_iterable(in_file.confidences.values())]
        without_length += in_file.without_length
        has_confidences |= in_file.has_confidences
    return EventLists(events, confidences, without_length, has_confidences)


def _open_without_manifest(
    folder: Path, parts: list[Path], options: Mapping[str, Any]
) -> Predictions:
    """Open a folder of an earlier release. It may mix two runs, so all its parts must agree."""
    durations = read_durations(folder / DURATIONS)
    files = find_score_files(folder / SCORES) if parts[0].name == SCORES else {}
    all_lists = [_read_detections(part, options) for part in parts[bool(files) :]]
    pairs = pair_names(durations, files)
    if files and not len(pairs) == len(files) == len(durations):
        raise _make_mixed_runs_error(folder)
    if len(parts) > 1 and any(
        each.events != all_lists[0].events or each.events.keys() != durations.keys()
        for each in all_lists
    ):
        raise _make_mixed_runs_error(folder)
    files = {name: files[stem] for name, stem in pairs.items()}
    return Predictions(parts[0], files, all_lists[0] if all_lists else _NO_EVENTS, durations)


def _make_mixed_runs_error(folder: Path) -> ValueError:
    parts = [shlex.quote(str(folder / name)) for name in PARTS if (folder / name).exists()]
    return ValueError(
        f"the files in {folder} disagree, so some are left from another run: predict again with "
        f"--overwrite, or evaluate only the part that you mean ({' or '.join(parts)})"
    )


def _read_detections(path: Path, options: Mapping[str, Any]) -> EventLists:
    try:
        return read_event_lists(path, **options)
    except ValueError as error:
        if not re.search(r"column|(label|format|pattern)=", str(error)):
            raise
        # The advice in the message names the options for the labels, which would not help.
        raise ValueError(
            f"{str(error).replace('--columns', '--predicted-columns')}\nFor the predictions, "
            "label_column is --predicted-column, and the other options are --predicted-columns, "
            "--predicted-label, --predicted-format and --predicted-pattern. Frame scores need a "
            "header that starts with onset and offset, and then numbers. Clip scores need a "
            "column filename, and otherwise only a column of numbers for each class."
        ) from error

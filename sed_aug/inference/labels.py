"""Reads the labels that predictions are scored against: timed events, tags or class folders."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from sed_aug.audio.folders import find_audio_files
from sed_aug.data.annotations.formats import ReadOptions
from sed_aug.data.annotations.naming import RecordingFinder
from sed_aug.data.annotations.readers import read_names
from sed_aug.data.annotations.reading import LabelReader, detect_format, read_events
from sed_aug.data.checks import Problems
from sed_aug.data.class_folders import find_class_files
from sed_aug.data.clip_score_tables import has_clip_scores
from sed_aug.data.corpus import AudioFile, true_events
from sed_aug.data.identity import find_copies
from sed_aug.data.review_folder import RECORD
from sed_aug.data.score_files import find_score_files
from sed_aug.events import Event, label_key
from sed_aug.inference.outputs import CLIP_SCORES, EVENTS, SCORES
from sed_aug.inference.predictions import (
    EventLists,
    find_prediction_folder,
    list_events,
    read_own_events,
)

CLASS_FOLDERS = "class_folders"

_MATCHED_DIGITS = 3  # Raven and spreadsheets save fewer digits than predict writes


class Labels(NamedTuple):
    """What is true of each clip. A timed event gives its clip a tag too."""

    path: Path
    kind: str  # "events", "tags" or "class folders"
    events: dict[str, list[Event]]
    tags: dict[str, set[str]]
    without_length: int = 0  # the number of events with no length, which are left out
    uncertain: int = 0  # the number of soft labels that are too low to count


def read_labels(
    path: Path,
    predictions: Path,
    audio: Path | None,
    background: str | None,
    options: Mapping[str, Any],
) -> Labels:
    """`options` are the arguments of `read_events`. `audio` completes the names of the clips."""
    files = _list_label_files(path, options)
    if background is not None or _has_class_folders(path, files, options):
        return _read_class_folders(path, background, options)
    table = _read_table(path, options)
    event_lists = list_events(table)
    counted = {
        clip: true_events(events, event_lists.confidences[clip])
        for clip, events in event_lists.events.items()
    }
    uncertain = sum(len(event_lists.events[clip]) - len(counted[clip]) for clip in counted)
    if uncertain and not _has_soft_labels(path, files, event_lists, predictions, options):
        counted, uncertain = {clip: (*each,) for clip, each in event_lists.events.items()}, 0

    resolve = str if audio is None else RecordingFinder(audio).resolve
    names = {clip: resolve(clip) for clip in counted}
    events: dict[str, list[Event]] = {name: [] for name in names.values()}
    for clip, name in names.items():
        events[name] += counted[clip]
    tags = {clip: {event.label for event in each} for clip, each in events.items()}
    if "supervision" not in table.columns:
        return Labels(path, "events", events, tags, event_lists.without_length, uncertain)
    weak = table[(table.supervision == "weak") & (table.event_label != "")]
    for clip, tag in zip(weak.filename, weak.event_label, strict=True):
        tags[names[clip]].add(tag)
    return Labels(path, "tags", {}, tags, event_lists.without_length, uncertain)


def _list_label_files(path: Path, options: Mapping[str, Any]) -> list[Path]:
    reader = LabelReader(
        Problems(), ReadOptions(), options.get("names"), pattern=options.get("pattern", "*")
    )
    return reader.find_label_files(path) if path.is_dir() else [path]


def _has_class_folders(path: Path, files: Iterable[Path], options: Mapping[str, Any]) -> bool:
    """Label files come first, because subfolders can also be sites or days."""
    if options.get("format") or options.get("columns") or not path.is_dir():
        return options.get("format") == CLASS_FOLDERS
    if (path / RECORD).is_file():  # a review looks the same, and `read_events` refuses it
        return False
    recordings = RecordingFinder(path)
    for file in files:
        name = file.relative_to(path).as_posix()
        if detect_format(file) or recordings.exists(recordings.labelled_by(name)):
            return False
    return any(each.parent != path for each in find_audio_files(path))


def _read_class_folders(path: Path, background: str | None, options: Mapping[str, Any]) -> Labels:
    if not path.is_dir():
        raise NotADirectoryError(f"--background is for class folders, but {path} is not a folder")
    names = {label_key(old): new for old, new in read_names(options.get("names") or {}).items()}
    ignore = options.get("ignore") or ()
    ignored = {*map(label_key, [ignore] if isinstance(ignore, str) else ignore)}
    tags = {}
    for clip, folders in find_class_files(path, background).items():
        renamed = (names.get(label_key(name), name) for name in folders)
        tags[clip] = {name for name in renamed if label_key(name) not in ignored}
    # As in training, a recording that is in the folders of several classes has all their tags.
    for copies in find_copies(_open_files(path, tags)):
        shared = set().union(*(tags[clip] for clip, _ in copies))
        tags |= {clip: shared for clip, _ in copies}
    return Labels(path, "class folders", {}, tags)


def _open_files(folder: Path, clips: Iterable[str]) -> Iterator[tuple[str, AudioFile]]:
    for clip in clips:
        with suppress(OSError, ValueError):  # a damaged file is reported as not predicted
            yield clip, AudioFile.from_path(folder / clip, decode=False)


def _read_table(path: Path, options: Mapping[str, Any]) -> pd.DataFrame:
    try:
        table = read_events(path, **options)
    except ValueError:
        if any(each.exists() and find_score_files(each) for each in (path / SCORES, path)):
            raise ValueError(f"{path} holds frame scores: name the predictions first") from None
        if has_clip_scores(path / CLIP_SCORES if path.is_dir() else path):
            raise ValueError(f"{path} holds clip scores: name the predictions first") from None
        raise
    if "supervision" in table and len(listed := table.filename[table.supervision == "unlabelled"]):
        raise ValueError(f"{path} lists clips without labels, such as {listed.iloc[0]}")
    return table


def _has_soft_labels(
    path: Path,
    files: Iterable[Path],
    event_lists: EventLists,
    predictions: Path,
    options: Mapping[str, Any],
) -> bool:
    """Whether the confidences say how true each label is, and not how sure a detector was."""
    if "confidence" in (options.get("columns") or {}):
        return True
    if find_prediction_folder(path) or _are_copied(event_lists, predictions):
        return False
    if table := next((f for f in files if detect_format(f) in ("raven", "birdnet")), None):
        raise ValueError(
            f"{path} has labels with a confidence below 0.5, and a table such as {table.name} may "
            "come from a detector. Pass --columns confidence=null to count every row, or "
            "--columns confidence=Confidence to leave these rows out"
        )
    return True


def _are_copied(labels: EventLists, predictions: Path) -> bool:
    """Whether a label has the same times and confidence as an event that `predict` wrote."""
    found = find_prediction_folder(predictions)
    if not (found and os.path.isfile(table := found[0] / EVENTS)):
        return False
    return not _round_rows(labels).isdisjoint(_round_rows(read_own_events(table, "desed")))


def _round_rows(event_lists: EventLists) -> set[tuple[float, ...]]:
    return {
        tuple(round(number, _MATCHED_DIGITS) for number in (onset, offset, confidence))
        for clip, events in event_lists.events.items()
        for (onset, offset, _), confidence in zip(
            events, event_lists.confidences[clip], strict=True
        )
        if confidence < 1
    }

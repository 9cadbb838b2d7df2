"""Scoring predictions on disk against labels on disk, which need not cover the same clips."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sed_aug import arguments, metrics
from sed_aug.data.annotations import read_durations
from sed_aug.data.annotations.naming import Recordings
from sed_aug.data.audio_file import AudioFile
from sed_aug.data.corpus import true_events
from sed_aug.data.score_files import read_scores, score_files
from sed_aug.events import Event
from sed_aug.features.folders import audio_files
from sed_aug.inference.listings import Listing, read_listing
from sed_aug.inference.outputs import DURATIONS, PARTS
from sed_aug.inference.pairing import looked_up, namesakes, paired
from sed_aug.metrics.corpus import TICKS_PER_SECOND
from sed_aug.metrics.roc import SECONDS_PER_HOUR

MAX_HOURS = 10_000
_SAME_DURATION = 0.5  # seconds; other systems pad or cut a clip to whole frames

_Events = Mapping[str, Sequence[Event]]


class Mismatches(NamedTuple):
    clips_without_predictions: list[str]
    clips_without_labels: list[str]
    clips_without_duration: list[str]
    classes_only_in_labels: list[str]
    classes_only_in_predictions: list[str]
    clips_with_namesakes: list[str]
    clips_of_two_durations: list[str]
    clips_with_late_events: list[str]


class Evaluation(NamedTuple):
    source: Path
    kind: str  # "frame scores", "detections with confidences" or "detections"
    clips: int
    hours: float
    threshold: float | None  # of F1; None counts every detection
    events_without_length: int
    mismatches: Mismatches
    report: metrics.Report


def evaluate_files(
    predictions: str | Path,
    labels: str | Path,
    *,
    durations: str | Path | None = None,
    audio: str | Path | None = None,
    collar: float = 0.2,
    threshold: float | None = None,
    predicted_column: str | None = None,
    **label_options: Any,
) -> Evaluation:
    """Scores every labelled clip; one that has no predictions has missed all its events.

    Args:
        predictions: events or frame scores, or the whole folder that `predict` wrote.
        durations, audio: a table of the clips' seconds, or the folder with their audio.
        threshold: of F1; by default 0.5 for frame scores, and none for events.
        predicted_column: where a table of predictions has its classes.
        label_options: the arguments of `read_events` for the labels.
    """
    arguments.number("collar", collar, low=0)
    if threshold is not None:
        arguments.number("threshold", threshold)
    source = _source(Path(predictions))
    truth, points = _truth(Path(labels), audio, label_options)
    files = score_files(source)
    listing = None if files else _predicted(source, predicted_column)
    predicted: Collection[str] = files if listing is None else listing.events
    if not (pairs := paired(truth, predicted)):
        raise ValueError(
            f"{source} and {labels} have no clip in common: the first has "
            f"{next(iter(predicted), 'none')}, the second {next(iter(truth), 'none')}"
        )
    stated = _stated_seconds(truth, durations, audio)
    found: _Events = {}
    if listing is None:
        scores, own_classes = read_scores({clip: files[pairs[clip]] for clip in pairs})
        own = {clip: float(each.edges[-1]) for clip, each in scores.items()}
    else:
        found = {clip: listing.events[pairs[clip]] if clip in pairs else [] for clip in truth}
        own_classes = _classes_in(found)
        points += listing.points
        beside = source.parent / DURATIONS
        own = _seconds_beside(truth, beside, needed=len(stated) < len(truth))
    seconds, true_classes = own | stated, _classes_in(truth)
    events = {clip: [*truth[clip], *found.get(clip, ())] for clip in truth}
    unpaired = [clip for clip in truth if clip not in pairs]
    mismatches = Mismatches(
        unpaired,
        sorted(set(predicted) - set(pairs.values())),
        [clip for clip in truth if clip not in seconds],
        sorted(set(true_classes) - set(own_classes)),
        sorted(set(own_classes) - set(true_classes)),
        namesakes(unpaired, pairs.values()),
        [clip for clip in own if abs(own[clip] - seconds[clip]) > _SAME_DURATION],
        [clip for clip in seconds if any(each.onset >= seconds[clip] for each in events[clip])],
    )
    for clip in mismatches.clips_without_duration:
        seconds[clip] = max((each.offset for each in events[clip]), default=1 / TICKS_PER_SECOND)
    if (hours := sum(seconds.values()) / SECONDS_PER_HOUR) > MAX_HOURS:
        raise ValueError(
            f"the clips last {hours:,.0f} hours, and the limit is {MAX_HOURS:,}: are the times "
            "in seconds?"
        )

    classes = own_classes + mismatches.classes_only_in_labels
    if listing is None:
        kind, threshold = "frame scores", 0.5 if threshold is None else threshold
        complete = {clip: _completed(scores.pop(clip, None), len(classes)) for clip in truth}
        report = metrics.report_scores(
            complete, truth, classes, durations=seconds, collar=collar, threshold=threshold
        )
    else:
        values = {clip: listing.confidences[pairs[clip]] for clip in pairs}
        soft = any(value != 1 for each in values.values() for value in each)
        kind = "detections with confidences" if soft else "detections"
        options: dict[str, Any] = {"durations": seconds, "collar": collar, "threshold": threshold}
        report = metrics.report_detections(found, truth, classes, confidences=values, **options)
    return Evaluation(source, kind, len(truth), hours, threshold, points, mismatches, report)


def _source(path: Path) -> Path:
    """Of a folder that `predict` wrote, the part that tells the most."""
    if not path.exists():
        raise FileNotFoundError(f"there is no file or folder {path}")
    parts = [path / name for name in PARTS if (path / DURATIONS).is_file()]
    return next((part for part in parts if part.exists()), path)


def _predicted(path: Path, column: str | None) -> Listing:
    try:
        return read_listing(path, label_column=column)
    except ValueError as error:
        if "label_column" in str(error):
            raise ValueError(f"{error}\nFor predictions, that is --predicted-column.") from error
        raise


def _seconds_beside(clips: Collection[str], table: Path, needed: bool) -> dict[str, float]:
    """Those that `predict` wrote. Where they only serve as a check, any file may have the name."""
    with suppress(*() if needed else (ValueError,)):
        if table.is_file():
            return looked_up(clips, read_durations(table))
    return {}


def _truth(path: Path, audio: str | Path | None, options: dict[str, Any]) -> tuple[_Events, int]:
    try:
        listing = read_listing(path, **options)
    except ValueError:
        if score_files(_source(path)):
            raise ValueError(f"{path} holds frame scores: name the predictions first") from None
        raise
    named = str if audio is None else Recordings(Path(audio)).named
    truth: dict[str, list[Event]] = {}
    for clip, events in listing.events.items():
        truth.setdefault(named(clip), []).extend(true_events(events, listing.confidences[clip]))
    if not any(truth.values()):
        raise ValueError(f"{path} holds no event to score against")
    return truth, listing.points


def _stated_seconds(
    clips: Collection[str], durations: str | Path | None, audio: str | Path | None
) -> dict[str, float]:
    seconds: dict[str, float] = {}
    if durations is not None and not (seconds := looked_up(clips, read_durations(durations))):
        raise ValueError(f"{durations} has none of the clips, such as {next(iter(clips))}")
    if audio is not None:
        files = {path.relative_to(audio).as_posix(): path for path in audio_files(Path(audio))}
        if not (paths := looked_up(clips, files)):
            raise ValueError(f"{audio} has none of the clips, such as {next(iter(clips))}")
        for clip in paths.keys() - seconds.keys():
            seconds[clip] = AudioFile.checked(paths[clip], decode=False).duration
    return seconds


def _classes_in(events: _Events) -> list[str]:
    return sorted({event.label for each in events.values() for event in each})


def _completed(clip: metrics.ClipScores | None, classes: int) -> metrics.ClipScores:
    """With rows that never detect anything, for the classes or the clip that were not scored."""
    scores, edges = clip or (np.empty((0, 1)), np.arange(2.0))
    if missing := classes - len(scores):
        scores = np.pad(scores, ((0, missing), (0, 0)), constant_values=-np.inf)
    return metrics.ClipScores(scores, edges)

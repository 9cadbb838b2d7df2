"""Scores prediction files against label files."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sed_aug import arguments, metrics
from sed_aug.audio.folders import find_audio_files
from sed_aug.data.annotations.readers import read_durations
from sed_aug.data.corpus import AudioFile
from sed_aug.data.manifest import Manifest
from sed_aug.events import Event, common_spellings
from sed_aug.inference.labels import Labels, read_labels
from sed_aug.inference.matching import (
    Matching,
    Mismatches,
    list_mismatches,
    list_some,
    match_clips,
    require_same_recordings,
)
from sed_aug.inference.outputs import DURATIONS
from sed_aug.inference.pairing import look_up_by_name
from sed_aug.inference.predictions import Predictions, open_predictions, read_frame_scores
from sed_aug.inference.tag_evaluation import TagEvaluation, evaluate_clips
from sed_aug.metrics.event_boxes import BoxSettings
from sed_aug.metrics.postprocessing import apply_boxes
from sed_aug.metrics.roc import SECONDS_PER_HOUR

MAX_HOURS = 10_000
_DURATION_TOLERANCE = 0.5  # seconds; other systems cut a clip to whole frames

_Events = Mapping[str, Sequence[Event]]


class Evaluation(NamedTuple):
    """The scores of some predictions, and how they were computed."""

    source: Path
    manifest: Manifest | None
    edited_files: list[str]
    kind: str  # as `Predictions.kind`
    clips: int
    hours: float
    # For the F1 scores. None counts every detection, and a dictionary has one for each class.
    threshold: float | dict[str, float] | None
    collar: float
    no_labels: str | None
    no_predictions: str
    events_without_length: int
    uncertain_labels: int
    mismatches: Mismatches
    report: metrics.Report
    constant_detector: dict[str, float]


def evaluate_files(
    predictions: str | Path,
    labels: str | Path,
    *,
    durations: str | Path | None = None,
    audio: str | Path | None = None,
    collar: float | None = None,
    threshold: float | None = None,
    no_labels: str | None = None,
    no_predictions: str | None = None,
    background: str | None = None,
    predicted_column: str | None = None,
    predicted_options: Mapping[str, Any] | None = None,
    **label_options: Any,
) -> Evaluation | TagEvaluation:
    """Score prediction files against label files, as `sed-aug evaluate` does.

    Nothing is guessed: an unknown duration or an ambiguous clip name is an error. If the labels are
    tags or the predictions are clip scores, whole clips are scored, with the metrics of tagging.

    Args:
        predictions: A file or folder of events or of frame scores, a table of clip scores, or the
            folder that `sed-aug predict` wrote.
        labels: A label file, a folder of them, or a folder of class folders.
        durations: A table with the columns `filename` and `duration`, in seconds.
        audio: The folder of the recordings, from which their durations are read.
        collar: How many seconds an onset or offset may be off in the event F1. The default is the
            one that `predict` recorded, or else 0.2.
        threshold: The F1 scores count what scores above this. The default is what `predict`
            recorded for each class. Otherwise it is 0.5 for frame scores, and every event counts.
        no_labels: What to do with a predicted clip that has no labels. "empty" says that it has
            no event, and "skip" leaves it out. By default it is an error.
        no_predictions: What to do with a labelled clip that has no predictions. "missed" counts
            its events as missed, and "skip" leaves it out. The default is "missed" for another
            tool's list of events, and otherwise an error.
        background: The class folder whose clips have no tag. By default it is known by its name.
        predicted_column: The column that holds the classes in a table of predictions.
        predicted_options: Further arguments of `read_events`, for another tool's events.
        **label_options: The arguments of `read_events` for the labels.

    Returns:
        A named tuple. Its `report` is the `Report` with all scores, `constant_detector` has the
            result of `evaluate_constant`, and `mismatches` lists the clips and classes that only
            one side has. For whole clips, `report` and `constant_scorer` are each a `TagReport`.

    Examples:
        >>> from pathlib import Path
        >>> from sed_aug.inference import evaluate_files
        >>> header = "filename,onset,offset,event_label\\n"
        >>> _ = Path("labels.csv").write_text(header + "a.wav,0,1,dog\\na.wav,5,6,dog\\n")
        >>> _ = Path("found.csv").write_text(header + "a.wav,0,1,dog\\n")
        >>> _ = Path("lengths.csv").write_text("filename,duration\\na.wav,10\\n")
        >>> result = evaluate_files("found.csv", "labels.csv", durations="lengths.csv")
        >>> result.report.overall["psds1"]
        0.5
    """
    for name, value, choices in (
        ("no_labels", no_labels, ("empty", "skip")),
        ("no_predictions", no_predictions, ("missed", "skip")),
    ):
        if value is not None:
            arguments.choice(name, value, choices)
    if not Path(predictions).exists():
        raise FileNotFoundError(f"there is no file or folder {predictions}")
    folder = None if audio is None else Path(audio)
    truth = read_labels(Path(labels), Path(predictions), folder, background, label_options)
    options = {"label_column": predicted_column, **(predicted_options or {})}
    predicted = open_predictions(Path(predictions), truth.kind != "events", **options)
    matching = match_clips(predicted, truth.tags, no_labels, no_predictions)
    folder = folder or (truth.path if truth.path.is_dir() else truth.path.parent)
    if predicted.manifest:
        require_same_recordings(predicted.manifest, matching.pairs, folder)
    if truth.kind == "events" and not predicted.clip_scores:
        stated = _read_stated_durations(matching.clips, durations, audio)
        return _evaluate_events(predicted, truth, matching, stated, folder, collar, threshold)
    for name, given in {"collar": collar, "threshold": threshold, "durations": durations}.items():
        if given is not None:
            raise ValueError(f"--{name} is for timed events, but here whole clips are scored")
    return evaluate_clips(predicted, truth, matching)


def _evaluate_events(
    predicted: Predictions,
    labels: Labels,
    matching: Matching,
    stated: dict[str, float],
    audio_folder: Path,
    collar: float | None,
    threshold: float | None,
) -> Evaluation:
    """`stated` has the durations that the user gave."""
    manifest, event_lists, pairs = predicted.manifest, predicted.event_lists, matching.pairs
    if collar is None:
        collar = manifest.collar if manifest else 0.2
    arguments.number("collar", collar, low=0)
    chosen = _choose_threshold(predicted, threshold)
    truth = {clip: labels.events.get(clip, []) for clip in matching.clips}
    without_length = labels.without_length
    found = {clip: event_lists.events.get(pairs.get(clip, ""), []) for clip in truth}
    scores: dict[str, metrics.ClipScores] = {}
    if predicted.score_files:
        by_name, predicted_classes = read_frame_scores(predicted, pairs.values())
        boxes = _list_boxes(predicted, predicted_classes)
        scores = {clip: apply_boxes(by_name.pop(name), boxes) for clip, name in pairs.items()}
    else:
        predicted_classes = manifest.classes if manifest else []
        predicted_classes = list(dict.fromkeys([*predicted_classes, *_list_classes(found)]))
        without_length += event_lists.without_length
    if spellings := common_spellings(_list_classes(truth), predicted_classes):
        truth = {
            clip: [each._replace(label=spellings.get(each.label, each.label)) for each in events]
            for clip, events in truth.items()
        }
    true_classes = _list_classes(truth)
    mismatches = list_mismatches(matching, predicted, predicted_classes, labels, true_classes)

    seconds = _check_predicted_durations(predicted, pairs, scores, stated) | stated
    seconds |= _find_other_durations(predicted.source, audio_folder, truth, seconds)
    _require_events_within(seconds, {"labelled": truth, "detected": found})
    if (hours := sum(seconds.values()) / SECONDS_PER_HOUR) > MAX_HOURS:
        raise ValueError(
            f"the clips last {hours:,.0f} hours, and the limit is {MAX_HOURS:,}: are the times "
            "in seconds?"
        )

    classes = predicted_classes + mismatches.classes_only_in_labels
    options: dict[str, Any] = {"durations": seconds, "collar": collar}
    above = [chosen.get(name, 1.0) for name in classes] if isinstance(chosen, dict) else chosen
    if scores:
        complete = {clip: _pad_scores(scores.pop(clip, None), len(classes)) for clip in truth}
        options["threshold"] = above
        report = metrics.report_scores(complete, truth, classes, **options)
    else:
        options["confidences"] = {clip: event_lists.confidences[pairs[clip]] for clip in pairs}
        options["threshold"] = above if event_lists.has_confidences else None
        report = metrics.report_detections(found, truth, classes, **options)
    constant = metrics.evaluate_constant(truth, true_classes, durations=seconds, collar=collar)
    return Evaluation(
        source=predicted.source,
        manifest=manifest,
        edited_files=list(predicted.edited_files),
        kind=predicted.kind,
        clips=len(truth),
        hours=hours,
        threshold=chosen,
        collar=collar,
        no_labels=matching.no_labels,
        no_predictions=matching.no_predictions,
        events_without_length=without_length,
        uncertain_labels=labels.uncertain,
        mismatches=mismatches,
        report=report,
        constant_detector=constant,
    )


def _choose_threshold(
    predicted: Predictions, asked: float | None
) -> float | dict[str, float] | None:
    default: float | dict[str, float] | None = 0.5 if predicted.score_files else None
    if manifest := predicted.manifest:
        by_class = {name: each.threshold for name, each in manifest.postprocessing.items()}
        default = by_class if manifest.threshold is None else manifest.threshold
    if asked is None or asked == default:
        return default
    asked = arguments.number("threshold", asked)
    if predicted.score_files:
        return asked
    if not predicted.event_lists.has_confidences and any(predicted.event_lists.events.values()):
        raise ValueError(
            f"--threshold needs frame scores (predict --scores) or a column of confidences, and "
            f"{predicted.source} has only events"
        )
    lowest = max(default.values()) if isinstance(default, dict) else default
    if lowest is not None and asked < lowest:
        raise ValueError(
            f"{predicted.source} lacks the detections between --threshold {asked:g} and "
            f"{lowest:g}, which predict used: predict again with --scores, or with that threshold"
        )
    return asked


def _list_boxes(predicted: Predictions, classes: Sequence[str]) -> list[BoxSettings | None]:
    """Return the settings with which `predict` made the events of each class from its scores."""
    if not (predicted.manifest and predicted.manifest.tuning):
        return []
    postprocessing = predicted.manifest.postprocessing
    if unknown := [name for name in classes if name not in postprocessing]:
        raise ValueError(
            f"{predicted.source} has scores for {list_some(unknown)}, but its manifest has no "
            "tuned settings for them: run predict again"
        )
    return [postprocessing[name].boxes for name in classes]


def _read_stated_durations(
    clips: Collection[str], durations: str | Path | None, audio: str | Path | None
) -> dict[str, float]:
    """Return the durations from the table or the audio folder that the user named."""
    seconds: dict[str, float] = {}
    if durations is not None and not (seconds := look_up_by_name(clips, read_durations(durations))):
        raise ValueError(f"{durations} has none of the clips, such as {next(iter(clips))}")
    if audio is not None:
        files = {path.relative_to(audio).as_posix(): path for path in find_audio_files(Path(audio))}
        if not (paths := look_up_by_name(clips, files)):
            raise ValueError(f"{audio} has none of the clips, such as {next(iter(clips))}")
        for clip in paths.keys() - seconds.keys():
            seconds[clip] = AudioFile.from_path(paths[clip], decode=False).duration
    return seconds


def _check_predicted_durations(
    predicted: Predictions,
    pairs: Mapping[str, str],
    scores: Mapping[str, metrics.ClipScores],
    stated: Mapping[str, float],
) -> dict[str, float]:
    """Return the durations in the predictions. They must fit the scores and `stated`."""
    seconds = {
        clip: predicted.durations[name]
        for clip, name in pairs.items()
        if name in predicted.durations
    }
    for clip in seconds.keys() & stated.keys():
        if abs(seconds[clip] - stated[clip]) > _DURATION_TOLERANCE:
            raise ValueError(
                f"{clip} lasts {stated[clip]:g} s, but the recording that was predicted lasts "
                f"{seconds[clip]:g} s: is it another recording of that name?"
            )
    for clip, (_, edges) in scores.items():
        duration = stated.get(clip, seconds.setdefault(clip, float(edges[-1])))
        # Scores may go on past the end, since other systems pad their clips.
        if duration - edges[-1] > max(_DURATION_TOLERANCE, edges[-1] - edges[-2]):
            raise ValueError(
                f"{clip} lasts {duration:g} s, but its frame scores end at {edges[-1]:g} s: is "
                f"{predicted.score_files[pairs[clip]]} cut short, or of another recording?"
            )
    return seconds


def _find_other_durations(
    source: Path, folder: Path, clips: Collection[str], known: Collection[str]
) -> dict[str, float]:
    """Read the other durations from a table beside the predictions, or the audio in `folder`."""
    unknown = [clip for clip in clips if clip not in known]
    table = source.parent / DURATIONS
    listed = look_up_by_name(clips, read_durations(table)) if unknown and table.is_file() else {}
    if missing := [c for c in unknown if c not in listed and not (folder / c).is_file()]:
        raise ValueError(
            "the scores depend on every clip's duration, which is unknown for "
            f"{list_some(missing)}: pass --audio FOLDER, or --durations TABLE with the columns "
            "filename and duration"
        )
    return {
        clip: listed.get(clip) or AudioFile.from_path(folder / clip, decode=False).duration
        for clip in unknown
    }


def _require_events_within(seconds: Mapping[str, float], sides: Mapping[str, _Events]) -> None:
    for side, events in sides.items():
        for clip, duration in seconds.items():
            onset = max((event.onset for event in events[clip]), default=0)
            if onset > duration + _DURATION_TOLERANCE:
                raise ValueError(
                    f"{clip} lasts {duration:g} s, but a {side} event starts at {onset:g}: are "
                    "the times in seconds, and of this recording?"
                )


def _list_classes(events: _Events) -> list[str]:
    return sorted({event.label for each in events.values() for event in each})


def _pad_scores(clip: metrics.ClipScores | None, classes: int) -> metrics.ClipScores:
    """Add rows that never detect anything, for the classes or the clip that have no scores."""
    scores, edges = clip or (np.empty((0, 1)), np.arange(2.0))
    if missing := classes - len(scores):
        scores = np.pad(scores, ((0, missing), (0, 0)), constant_values=-np.inf)
    return metrics.ClipScores(scores, edges)

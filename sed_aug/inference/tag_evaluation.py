"""Scores predictions against the labels of whole clips."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sed_aug import metrics
from sed_aug.data.clip_score_tables import ClipScoreTable
from sed_aug.data.manifest import Manifest
from sed_aug.events import common_spellings
from sed_aug.inference.labels import Labels
from sed_aug.inference.matching import Matching, Mismatches, list_mismatches
from sed_aug.inference.predictions import Predictions, read_frame_scores


class TagEvaluation(NamedTuple):
    """The scores of some predictions on clip labels, and how they were computed."""

    source: Path
    manifest: Manifest | None
    edited_files: list[str]
    kind: str  # as `Predictions.kind`
    clips: int
    background_clips: int
    no_labels: str | None
    no_predictions: str
    events_without_length: int
    uncertain_labels: int
    mismatches: Mismatches
    report: metrics.TagReport
    constant_scorer: metrics.TagReport


def evaluate_clips(predicted: Predictions, labels: Labels, matching: Matching) -> TagEvaluation:
    table = _score_clips(predicted, matching.pairs.values())
    tags = {clip: labels.tags.get(clip, set()) for clip in matching.clips}
    spellings = common_spellings(set().union(*tags.values()), table.classes)
    truth = {clip: {spellings.get(tag, tag) for tag in each} for clip, each in tags.items()}
    true_classes = sorted(set().union(*truth.values()))
    mismatches = list_mismatches(matching, predicted, table.classes, labels, true_classes)

    classes = table.classes + mismatches.classes_only_in_labels
    scores = {clip: np.full(len(classes), -np.inf) for clip in truth}
    for clip, name in matching.pairs.items():
        scores[clip][: len(table.classes)] = table.scores[name]
    constant = dict.fromkeys(truth, np.ones(len(true_classes)))
    return TagEvaluation(
        source=predicted.source,
        manifest=predicted.manifest,
        edited_files=list(predicted.edited_files),
        kind=predicted.kind,
        clips=len(truth),
        background_clips=sum(not each for each in truth.values()),
        no_labels=matching.no_labels,
        no_predictions=matching.no_predictions,
        events_without_length=labels.without_length + predicted.event_lists.without_length,
        uncertain_labels=labels.uncertain,
        mismatches=mismatches,
        report=metrics.report_tags(scores, truth, classes),
        constant_scorer=metrics.report_tags(constant, truth, true_classes),
    )


def _score_clips(predicted: Predictions, names: Collection[str]) -> ClipScoreTable:
    """Without scores for whole clips, take each clip's highest frame score or confidence."""
    if predicted.clip_scores:
        return predicted.clip_scores
    if predicted.score_files:
        frames, classes = read_frame_scores(predicted, names)
        return ClipScoreTable({n: each.scores.max(axis=1) for n, each in frames.items()}, classes)
    events, confidences = predicted.event_lists[:2]
    known: Iterable[str] = predicted.manifest.classes if predicted.manifest else ()
    classes = sorted({*known, *(event.label for name in names for event in events[name])})
    columns = {label: at for at, label in enumerate(classes)}
    scores = {name: np.full(len(classes), -np.inf) for name in names}
    for name, row in scores.items():
        for event, confidence in zip(events[name], confidences[name], strict=True):
            row[columns[event.label]] = max(row[columns[event.label]], confidence)
    return ClipScoreTable(scores, classes)

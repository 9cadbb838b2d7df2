"""Formats an evaluation as text for people, and as JSON for programs."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from sed_aug.data.manifest import Manifest
from sed_aug.inference.evaluation import Evaluation
from sed_aug.inference.tag_evaluation import TagEvaluation
from sed_aug.metrics import Counts, Overlaps
from sed_aug.metrics.postprocessing import describe_postprocessing
from sed_aug.metrics.summary import METRIC_TITLES
from sed_aug.metrics.tagging import TAGGING_TITLES

EVALUATION_VERSION = 4

_NAMES_SHOWN = 10
_CELL_WIDTH = 10
_TREATMENTS = {
    "skip": "which are left out",
    "missed": "whose {}s count as missed",
    "empty": "which count as having no {}",
}
_PSDS_REMARKS = {
    "frame scores": "PSDS covers all thresholds",
    "detections with confidences": "PSDS covers the thresholds among their confidences",
    "detections": "PSDS has one operating point, so frame scores would give a higher one",
}
_OWN_PSDS_REMARK = (
    "PSDS covers only these events, by their confidences. Published figures use frame scores "
    "(predict --scores)"
)
_CLIP_SCORE_REMARKS = {
    "frame scores": "A clip's score for a class is its highest frame score.",
    "detections with confidences": "A clip's score for a class is its highest confidence. Clips "
    "with no such detection tie for the last place.",
    "detections": "Without confidences, a class is only detected in a clip or not, so scores "
    "would give other figures.",
}

_Row = Sequence[float | str | None]


def format_text(evaluation: Evaluation | TagEvaluation) -> str:
    if isinstance(evaluation, TagEvaluation):
        amount, body = f"{evaluation.background_clips} with no tag", _format_tagging(evaluation)
    else:
        amount, body = f"{evaluation.hours:.3g} hours", _format_detection(evaluation)
    lines = [f"{evaluation.source}: {evaluation.kind}; {evaluation.clips} clips, {amount}."]
    if manifest := evaluation.manifest:
        is_filtered = evaluation.kind != "clip scores"
        steps = f", with {_describe_steps(manifest)}" if is_filtered else ""
        lines.append(f"Predicted by {_describe_model(manifest)}{steps}.")
    if edited := evaluation.edited_files:
        title = "Files that were changed afterwards, so the scores are not the model's alone"
        lines.append(_list_names(title, edited))
    return "\n".join([*lines, *body, *_list_remarks(evaluation)])


def _format_detection(evaluation: Evaluation) -> Iterator[str]:
    threshold, report = evaluation.threshold, evaluation.report
    if isinstance(threshold, dict):
        counted = "what is above each class's tuned threshold"
    else:
        counted = "every detection" if threshold is None else f"what is above {threshold:g}"
    is_own = evaluation.manifest and evaluation.kind == "detections with confidences"
    yield f"{_OWN_PSDS_REMARK if is_own else _PSDS_REMARKS[evaluation.kind]}. F1 counts {counted}."

    rows: list[_Row] = []
    classes, totals = sorted(report.classes.items()), [0, 0]
    for name, each in classes:
        counts = each.overlaps.events, each.overlaps.detections
        totals = [total + count for total, count in zip(totals, counts, strict=True)]
        f1 = [scored.f1 if scored.support else None for scored in (each.events, each.segments)]
        rows.append((name, each.psds1, each.psds2, *f1, *counts))
    yield from _format_table(
        ("", *METRIC_TITLES.values(), "events", "detections"),
        rows,
        ("overall", *report.overall.values(), *totals),
        ("constant", *evaluation.constant_detector.values()),
    )
    yield (
        f"Event F1 has a collar of {evaluation.collar:g} s. The constant detector reports every "
        "class all the time."
    )
    # The constant detector has no row here: it overlaps everything, and would look perfect.
    yield from _format_table(
        ("by overlap", "precision", "recall", "detected", "labelled"),
        [(name, *_format_overlaps(each.overlaps)) for name, each in classes],
        ("overall", *_format_overlaps(report.overlaps)),
    )
    yield (
        "A detection is right if it overlaps a true event of its class, which is then found.\n"
        "Long detections overlap easily, so compare the detected time with the labelled time."
    )


def _format_overlaps(counts: Overlaps) -> list[str | None]:
    shares = (counts.right, counts.detections), (counts.found, counts.events)
    rates = [f"{part / whole:.3f} ({part} of {whole})" if whole else None for part, whole in shares]
    return [*rates, f"{counts.detected_seconds:.1f} s", f"{counts.true_seconds:.1f} s"]


def _format_tagging(evaluation: TagEvaluation) -> Iterator[str]:
    if remark := _CLIP_SCORE_REMARKS.get(evaluation.kind):
        yield remark
    report, constant = evaluation.report, evaluation.constant_scorer
    chance = {name: each.average_precision for name, each in constant.classes.items()}
    tagged = evaluation.clips - evaluation.background_clips
    yield from _format_table(
        ("", *TAGGING_TITLES.values(), "clips", "chance mAP"),
        [(name, *each, chance.get(name)) for name, each in sorted(report.classes.items())],
        ("overall", *report.overall.values(), tagged),
        ("constant", *constant.overall.values()),
    )
    yield (
        "Accuracy is how often the top class is a true one, among the clips that have a tag.\n"
        "The constant scorer gives every clip and class the same score, so it gets chance level."
    )


def _format_table(header: _Row, rows: Sequence[_Row], *totals: _Row) -> Iterator[str]:
    table = [[*map(_format_cell, row)] for row in ((), header, *rows, (), *totals, ())]
    widths = [max(len(row[at]) for row in table if row[at:]) for at in range(len(header))]
    for row in table:
        cells = zip(row[1:], widths[1:], strict=False)
        aligned = (text.rjust(max(width, _CELL_WIDTH)) for text, width in cells)
        yield "  ".join([row[0].ljust(widths[0]), *aligned]) if row else ""


def _format_cell(cell: float | str | None) -> str:
    return f"{cell:.3f}" if isinstance(cell, float) else "-" if cell is None else str(cell)


def _describe_model(manifest: Manifest) -> str:
    average = "the average of " if manifest.averaged_with else ""
    return average + ", ".join([manifest.checkpoint, *manifest.averaged_with])


def _describe_steps(manifest: Manifest) -> str:
    steps = [f"the tuning of {manifest.tuning}"] if manifest.tuning else []
    if manifest.median_seconds is not None:
        steps.append(f"a median filter of {manifest.median_seconds:g} s")
    return " and ".join(steps)


def _list_remarks(evaluation: Evaluation | TagEvaluation) -> Iterator[str]:
    unit, figures = "event", "the overall figures"
    if isinstance(evaluation, TagEvaluation):
        unit, figures = "tag", "the overall mAP and AUROC"  # they can still be a clip's top class
    titles = (
        f"Clips with no predictions, {_TREATMENTS[evaluation.no_predictions].format(unit)}",
        f"Clips with no labels, {_TREATMENTS[evaluation.no_labels or 'skip'].format(unit)}",
        f"Classes only in the labels, whose {unit}s count as missed",
        f"Classes with no labelled {unit}, which cannot be scored and are not in {figures}",
    )
    for title, names in zip(titles, evaluation.mismatches, strict=True):
        if names:
            yield _list_names(title, names)
    if count := evaluation.events_without_length:
        yield f"Events with no length, which are left out: {count}"
    if count := evaluation.uncertain_labels:
        yield (
            f"Soft labels below 0.5, which are left out: {count}. If these confidences are a "
            "detector's, pass --columns confidence=null"
        )


def _list_names(title: str, names: Sequence[str]) -> str:
    more = ", ... (--json lists all)" if len(names) > _NAMES_SHOWN else ""
    return f"{title} ({len(names)}): {', '.join(names[:_NAMES_SHOWN])}{more}"


def format_json(evaluation: Evaluation | TagEvaluation) -> str:
    manifest = evaluation.manifest
    fields = "kind", "clips", "no_labels", "no_predictions", "edited_files", "uncertain_labels"
    content = {
        "version": EVALUATION_VERSION,
        "task": "tagging" if isinstance(evaluation, TagEvaluation) else "detection",
        **evaluation.report.overall,
        **{name: getattr(evaluation, name) for name in (*fields, "events_without_length")},
        "checkpoint": manifest.checkpoint if manifest else None,
        "median_seconds": manifest.median_seconds if manifest else None,
        "averaged_with": list(manifest.averaged_with) if manifest else [],
        "tuning": manifest.tuning if manifest else None,
        "postprocessing": describe_postprocessing(manifest.postprocessing if manifest else {}),
        **evaluation.mismatches._asdict(),
    }
    if isinstance(evaluation, TagEvaluation):
        content |= {
            "background_clips": evaluation.background_clips,
            "constant_detector": evaluation.constant_scorer.overall,  # named as in metrics.json
            "classes": {name: each._asdict() for name, each in evaluation.report.classes.items()},
        }
    else:
        own = "hours", "threshold", "collar", "constant_detector"
        content |= {name: getattr(evaluation, name) for name in own}
        content["overlaps"] = _describe_counts(evaluation.report.overlaps)
        content["classes"] = {
            name: {
                key: _describe_counts(value) if isinstance(value, Counts | Overlaps) else value
                for key, value in each._asdict().items()
            }
            for name, each in evaluation.report.classes.items()
        }
    return json.dumps(content, indent=2) + "\n"


def _describe_counts(counts: Counts | Overlaps) -> dict[str, Any]:
    names = [name for name in ("f1", "precision", "recall") if hasattr(counts, name)]
    return {name: getattr(counts, name) for name in names} | counts._asdict()

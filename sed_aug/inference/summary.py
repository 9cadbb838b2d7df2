"""An evaluation as text for people, and as JSON for programs."""

import json
from typing import Any

from sed_aug.inference.evaluation import Evaluation
from sed_aug.metrics import Counts
from sed_aug.metrics.summary import METRIC_TITLES

EVALUATION_VERSION = 1

_NAMES_SHOWN = 10
_TREATMENTS = {
    "clips_without_predictions": "Clips with no predictions, whose events count as missed",
    "clips_without_labels": "Clips with no labels, which are left out",
    "clips_without_duration": (
        "Clips of unknown duration, taken to end with their last event, which can only lower "
        "PSDS; pass --durations or --audio"
    ),
    "classes_only_in_labels": "Classes only in the labels, whose events count as missed",
    "classes_only_in_predictions": "Classes only in the predictions, left out of the averages",
    "clips_with_namesakes": (
        "Clips whose predictions may have gone to a namesake in another folder; predict on the "
        "folder that holds both"
    ),
    "clips_of_two_durations": "Clips that have another duration in the predictions",
    "clips_with_late_events": "Clips with events past their end, as if not all were in seconds",
}
_CURVES = {
    "frame scores": "PSDS covers all thresholds",
    "detections with confidences": "PSDS covers the thresholds among their confidences",
    "detections": "PSDS has one operating point, so frame scores would give more",
}


def as_text(evaluation: Evaluation) -> str:
    threshold, report = evaluation.threshold, evaluation.report
    counted = "every detection" if threshold is None else f"what is above {threshold:g}"
    if threshold is not None and threshold < 1 and evaluation.kind == "detections":
        counted = "every detection: --threshold needs a column named confidence"
    lines = [
        f"{evaluation.source}: {evaluation.kind}; {evaluation.clips} labelled clips, "
        f"{evaluation.hours:.3g} hours.",
        f"{_CURVES[evaluation.kind]}. F1 counts {counted}.",
    ]
    for key, names in evaluation.mismatches._asdict().items():
        if names:
            more = ", ... (--json lists all)" * (len(names) > _NAMES_SHOWN)
            shown = ", ".join(names[:_NAMES_SHOWN])
            lines.append(f"{_TREATMENTS[key]} ({len(names)}): {shown}{more}")
    if points := evaluation.events_without_length:
        lines.append(f"Events with no length, which are left out: {points}")

    width = max(len("overall"), *map(len, report.classes))

    def row(name: str, *cells: float | str | None) -> str:
        texts = [f"{c:.3f}" if isinstance(c, float) else "-" if c is None else c for c in cells]
        return name.ljust(width) + "".join(f"{text:>12}" for text in texts)

    lines += ["", row("", *METRIC_TITLES.values(), "events", "detections")]
    totals = [0, 0]
    for name, (psds1, psds2, events, segments) in sorted(report.classes.items()):
        counts = events.support, events.hits + events.false_alarms
        totals = [total + count for total, count in zip(totals, counts, strict=True)]
        f1 = [each.f1 if each.support else None for each in (events, segments)]
        lines.append(row(name, psds1, psds2, *f1, *counts))
    return "\n".join([*lines, "", row("overall", *report.overall.values(), *totals)])


def as_json(evaluation: Evaluation) -> str:
    classes = {
        name: {"psds1": psds1, "psds2": psds2, "events": _rates(events), "segments": _rates(cells)}
        for name, (psds1, psds2, events, cells) in evaluation.report.classes.items()
    }
    facts = "kind", "clips", "hours", "threshold", "events_without_length"
    content = {
        "version": EVALUATION_VERSION,
        **evaluation.report.overall,
        **{name: getattr(evaluation, name) for name in facts},
        **evaluation.mismatches._asdict(),
        "classes": classes,
    }
    return json.dumps(content, indent=2) + "\n"


def _rates(counts: Counts) -> dict[str, Any]:
    rates = {name: getattr(counts, name) for name in ("f1", "precision", "recall")}
    return rates | counts._asdict()

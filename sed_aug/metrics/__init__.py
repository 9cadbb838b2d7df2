"""Metrics for detection (PSDS, event F1 and segment F1) and for tagging (mAP, AUROC, accuracy)."""

from sed_aug.events import merge_overlaps
from sed_aug.metrics.clip_scores import ClipScores, detect_events, median_filter
from sed_aug.metrics.f1 import (
    Counts,
    event_f1,
    event_f1_by_class,
    segment_f1,
    segment_f1_by_class,
)
from sed_aug.metrics.overlap import Overlaps
from sed_aug.metrics.roc import Roc, psd_roc, psds, psds1, psds2
from sed_aug.metrics.summary import (
    Report,
    evaluate,
    evaluate_constant,
    report_detections,
    report_scores,
)
from sed_aug.metrics.tagging import TagReport, evaluate_tags, report_tags

__all__ = [
    "ClipScores",
    "Counts",
    "Overlaps",
    "Report",
    "Roc",
    "TagReport",
    "detect_events",
    "evaluate",
    "evaluate_constant",
    "evaluate_tags",
    "event_f1",
    "event_f1_by_class",
    "median_filter",
    "merge_overlaps",
    "psd_roc",
    "psds",
    "psds1",
    "psds2",
    "report_detections",
    "report_scores",
    "report_tags",
    "segment_f1",
    "segment_f1_by_class",
]

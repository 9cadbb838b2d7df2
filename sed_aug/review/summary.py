"""The text that `sed-aug review` prints about the verdicts."""

import math
from collections import defaultdict

import pandas as pd

from sed_aug.data.reviews import Review, Verdict
from sed_aug.review.precision import CERTAINTY, Estimate, choose_threshold, estimate_precisions

_BOUND = f'"at least" is the lower bound of the precision, with {CERTAINTY:.0%} certainty.'


def describe_verdicts(review: Review) -> str:
    rows = {}
    for label, verdicts in _group_by_class(review).items():
        rows[label] = {
            "detections": len(review.confidences.get(label, ())),
            "confirmed": sum(v.is_present and v.confidence is not None for v in verdicts),
            "rejected": sum(not v.is_present for v in verdicts),
            "added": sum(v.is_present and v.confidence is None for v in verdicts),
        }
    table = pd.DataFrame.from_dict(rows, orient="index")
    table["unknown"] = (table.detections - table.confirmed - table.rejected).clip(lower=0)
    return table.to_string()


def describe_thresholds(review: Review, wanted: float) -> str:
    if review.deleted_from:
        raise ValueError(
            f"rows were deleted from the table of {review.deleted_from[0]}, so the precision would "
            "seem too high: put them back, and mark the wrong ones with no"
        )
    if not review.confidences:
        raise ValueError("these detections have no confidences, so there is no threshold to choose")
    rows, thresholds, remarks = {}, {}, []
    for label, verdicts in _group_by_class(review).items():
        if label not in review.confidences:
            continue
        scored = [(v.confidence, v.is_present) for v in verdicts if v.confidence is not None]
        if not scored:
            remarks.append(f"{label}: no detection has been reviewed.")
            continue
        confidences, are_correct = zip(*scored, strict=True)
        estimates = estimate_precisions(review.confidences[label], confidences, are_correct)
        if not (chosen := choose_threshold(estimates, wanted)):
            remarks.append(f"{label}: {_explain_failure(estimates, wanted)}")
            continue
        thresholds[label] = chosen.threshold
        rows[label] = {
            "threshold": repr(chosen.threshold),
            "precision": f"{chosen.precision:.2f}",
            "at least": _round_down(chosen.lower_bound),
            "reviewed": chosen.reviewed,
            "detections kept": f"{chosen.detections} of {len(review.confidences[label])}",
        }
    if not rows:
        return "\n".join(remarks)
    table = pd.DataFrame.from_dict(rows, orient="index").to_string()
    return "\n".join(
        [
            f"Thresholds for a precision of {wanted:g}\n{table}\n{_BOUND}",
            *remarks,
            "To apply them, filter events.tsv. This drops the classes that have no threshold:",
            f"  events[events.confidence >= events.event_label.map({thresholds!r})]",
        ]
    )


def _explain_failure(estimates: list[Estimate], wanted: float) -> str:
    hopeful = [each for each in estimates if each.precision >= wanted]
    best = max(hopeful or estimates, key=lambda each: each.lower_bound)
    found = (
        f"from a confidence of {best.threshold:g} up, the precision is about {best.precision:.2f}, "
        f"and at least {_round_down(best.lower_bound)} ({best.reviewed} of {best.detections} "
        "detections reviewed)."
    )
    if not hopeful:
        return f"no threshold reaches {wanted:g}. At best, {found}"
    needed = math.ceil(math.log(1 - CERTAINTY) / math.log(wanted))
    return (
        f"too few were reviewed to be sure of {wanted:g}, which takes {needed} above the "
        f"threshold, or more if any is wrong. So far, {found}"
    )


def _round_down(value: float) -> str:
    return f"{math.floor(value * 100) / 100:.2f}"


def _group_by_class(review: Review) -> dict[str, list[Verdict]]:
    groups = defaultdict(list, {label: list[Verdict]() for label in review.confidences})
    for verdict in review.verdicts:
        groups[verdict.label].append(verdict)
    return dict(sorted(groups.items()))

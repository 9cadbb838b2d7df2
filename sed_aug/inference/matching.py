"""Chooses the clips and classes to score, and lists those that only one side has."""

import filecmp
import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sed_aug.data.manifest import Manifest
from sed_aug.inference.labels import Labels
from sed_aug.inference.pairing import pair_clips
from sed_aug.inference.predictions import Predictions
from sed_aug.inference.recording_names import has_same_audio


class Mismatches(NamedTuple):
    """The clips and classes that only the labels or only the predictions have."""

    clips_without_predictions: list[str]
    clips_without_labels: list[str]
    classes_only_in_labels: list[str]
    classes_only_in_predictions: list[str]


class Matching(NamedTuple):
    """The clips to score, and what was done with those that only one side has."""

    clips: list[str]
    pairs: dict[str, str]  # the name in the predictions of each clip that has any
    unpredicted: list[str]
    unlabelled: list[str]
    no_labels: str | None
    no_predictions: str


def match_clips(
    predicted: Predictions,
    labelled: Collection[str],
    no_labels: str | None,
    no_predictions: str | None,
) -> Matching:
    names = predicted.clips
    recordings = predicted.manifest.recordings if predicted.manifest else {}
    paths = {name: each.path for name, each in recordings.items()}
    if not (pairs := pair_clips(labelled, names, paths)):
        first = next((paths.get(name, name) for name in names), "none")
        raise ValueError(
            f"{predicted.source} and the labels have no clip in common: the first has {first}, the "
            f"second {next(iter(labelled), 'none')}. Folders in a name must match too"
        )
    unpredicted = [clip for clip in labelled if clip not in pairs]
    unlabelled = sorted(set(names) - set(pairs.values()))
    problems = []
    if unlabelled and no_labels is None:
        problems.append(
            f"some predicted clips have no labels: {list_some(unlabelled)}. Pass --no-labels "
            "empty if they hold no event, or --no-labels skip to leave them out"
        )
    # Only a plain list of events has no way to name a clip in which nothing was found.
    if unpredicted and no_predictions is None and not predicted.is_plain_list:
        problems.append(
            f"some labelled clips were not predicted: {list_some(unpredicted)}. Pass "
            "--no-predictions skip to leave them out, or --no-predictions missed to count their "
            "events as missed"
        )
    if problems:
        raise ValueError("\n".join(problems))
    clips = [clip for clip in labelled if clip in pairs or no_predictions != "skip"]
    for name in unlabelled if no_labels == "empty" else ():
        clips.append(paths.get(name, name) if name in labelled else name)
        pairs[clips[-1]] = name
    return Matching(clips, pairs, unpredicted, unlabelled, no_labels, no_predictions or "missed")


def require_same_recordings(manifest: Manifest, pairs: Mapping[str, str], folder: Path) -> None:
    """Compare the files, since recorders at different sites use the same names and lengths."""
    for clip, name in pairs.items():
        labelled, known = folder / clip, manifest.recordings[name]
        if not os.path.isfile(labelled):
            continue
        if is_there := os.path.isfile(known.path):
            if not (labelled.samefile(known.path) or filecmp.cmp(labelled, known.path, False)):
                raise ValueError(
                    f"the labels are for {labelled}, but the predictions are for another file, "
                    f"{known.path}. If that is a converted copy, pass --audio "
                    f"{shlex.quote(known.path.removesuffix(name))}"
                )
        elif labelled.suffix != Path(known.path).suffix:  # it may have been converted
            continue
        if known.sha256 and not has_same_audio(Path(known.path) if is_there else labelled, known):
            raise ValueError(
                f"{labelled} differs from the recording that was predicted as {known.path}: run "
                "predict again"
            )


def list_mismatches(
    matching: Matching,
    predicted: Predictions,
    predicted_classes: Sequence[str],
    labels: Labels,
    true_classes: Sequence[str],
) -> Mismatches:
    """Raise if the classes leave nothing to score."""
    if not true_classes:
        missing = "event" if labels.kind == "events" else "tag"
        raise ValueError(f"{labels.path} holds no {missing} to score against in these clips")
    lists_all_classes = predicted.manifest or predicted.score_files or predicted.clip_scores
    if lists_all_classes and set(predicted_classes).isdisjoint(true_classes):
        raise ValueError(
            f"the predictions and the labels have no class in common: the first have "
            f"{list_some(predicted_classes)}, and the {labels.kind} in {labels.path} have "
            f"{list_some(true_classes)}. --names renames the labels"
        )
    return Mismatches(
        matching.unpredicted,
        matching.unlabelled,
        sorted(set(true_classes) - set(predicted_classes)),
        sorted(set(predicted_classes) - set(true_classes)),
    )


def list_some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")

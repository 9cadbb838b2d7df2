"""Checking that an augmentation function moves all streams alike."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from sed_aug import arguments
from sed_aug.scale import Scale
from sed_aug.testing.calls import Caller, Layout
from sed_aug.testing.compare import Comparison
from sed_aug.testing.marks import Trace
from sed_aug.testing.report import PROBLEMS, AlignmentReport, Finding
from sed_aug.testing.trial import Trial

_FEWEST_FRAMES = 16
_EMBEDDING_SIZE = 16
_BLURRED_AT_SEAMS = 3  # frames of a clip


def check_alignment(
    transform: Callable[..., Any],
    takes: Layout | None = None,
    returns: Layout | None = None,
    *,
    keywords: Layout = (),
    rates: Sequence[int] = (626, 156, 496),
    clips: int = 4,
    channels: int | None = None,
    bands: int = 64,
    classes: int = 10,
    scale: Scale | str = "db",
    padded: bool | None = None,
    tolerance: float = 1.0,
    ignore: Collection[str] = (),
    trials: int = 8,
    seed: int = 0,
) -> AlignmentReport:
    """Feeds `transform` marked clips, and reports where its streams part from the features.

    Streams are named as in Batch: "features", "strong", "pseudo_strong", "embeddings", "weak"
    and "lengths".

    Args:
        takes: None for a function of a Batch; the streams of its positional arguments; or, for
            a function of one dict, each stream's key.
        returns: the streams of its result in order (None skips a value), or each one's key.
            By default those that it takes.
        keywords: the streams that it takes by keyword, or each one's keyword.
        rates: the frames of features, labels and embeddings.
        clips, channels, bands, classes: the shapes. With `channels`, features are 4-D.
        scale: that of the Batch.
        padded: whether clips have padding. By default they do if it is given their lengths.
        tolerance: the offset that is allowed, in frames of the coarser stream.
        ignore: problems that are meant, such as "mask" for masks that keep their labels.
        trials: how many draws to check.
    """
    call = Caller(transform, takes, keywords, returns, scale)
    shapes = _shapes(rates, clips, channels, bands, classes)
    shapes = {name: shape for name, shape in shapes.items() if name in call.names}
    padded = "lengths" in call.names if padded is None else padded
    tolerance = arguments.number("tolerance", tolerance, low=0)
    ignore = [ignore] if isinstance(ignore, str) else ignore
    ignored = {arguments.choice("each of ignore", problem, PROBLEMS) for problem in ignore}
    seeds = np.random.default_rng(arguments.integer("seed", seed, low=0)).integers(
        2**32, size=arguments.integer("trials", trials, low=1)
    )

    runs = [Trial(call, shapes, padded, int(each)) for each in seeds]
    found = list(_misalignments(runs, tolerance))
    if padded:
        found += [finding for trial in runs for finding in trial.padding_findings()]
    for name, frames in call.written.items():
        found.append(Finding(name, "in_place", frames, "the input tensor is changed in place"))

    worst = {(each.stream, each.problem): each for each in sorted(found, key=lambda f: f.frames)}
    findings = (worst[key] for key in sorted(worst) if key[1] not in ignored)
    return AlignmentReport(tuple(findings), trials, sum(trial.acted for trial in runs), padded)


def _shapes(
    rates: Sequence[int], clips: int, channels: int | None, bands: int, classes: int
) -> dict[str, tuple[int, ...]]:
    if not isinstance(rates, Sequence) or len(rates) != 3:
        raise ValueError(f"rates must be the frames of (features, labels, embeddings), got {rates}")
    frames, labels, embeddings = (arguments.integer("rates", n, _FEWEST_FRAMES) for n in rates)
    clips = arguments.integer("clips", clips, low=2)
    classes = arguments.integer("classes", classes, low=1)
    planes = () if channels is None else (arguments.integer("channels", channels, low=1),)
    return {
        "features": (clips, *planes, arguments.integer("bands", bands, low=1), frames),
        "strong": (clips, classes, labels),
        "pseudo_strong": (clips, classes, labels),
        "embeddings": (clips, _EMBEDDING_SIZE, embeddings),
        "weak": (clips, classes),
    }


def _misalignments(trials: list[Trial], tolerance: float) -> Iterator[Finding]:
    def compared(name: str, leader: str, true_weights: bool) -> Iterator[Comparison]:
        for trial in trials:
            own, lead = _readable(trial, name), _readable(trial, leader)
            frames = trial.shapes[name][-1]
            yield Comparison(name, own, leader, lead, trial.spans, frames, tolerance, true_weights)

    def are_blends(name: str) -> bool:
        return all(_adds_up_to_one(_readable(trial, name)) for trial in trials)

    # A gain before the mix cannot be told from another weight. The strong labels then stand in
    # for the features, if they have passed.
    true_weights = are_blends("features") and all(trial.is_linear() for trial in trials)
    labels_lead = False
    for name in list(trials[0].shapes)[1:]:
        comparisons = list(compared(name, "features", true_weights))
        findings = [finding for each in comparisons for finding in each.findings()]
        if not findings and labels_lead:
            findings = [f for each in compared(name, "strong", True) for f in each.findings()]
            findings = [finding for finding in findings if finding.problem == "mix"]
        if not findings and name != "weak" and all(c.lateness().isnan().all() for c in comparisons):
            detail = "no frame could be traced in both this stream and the features"
            findings = [Finding(name, "unreadable", trials[0].shapes[name][-1], detail)]
        if name == "strong":
            labels_lead = not findings and not true_weights and are_blends(name)
        yield from findings


def _readable(trial: Trial, name: str) -> Trace:
    """Without the clips that hold one source twice, as two mixes with a shift between can give."""
    blurred = torch.stack([trace.blurred.sum((0, 2)) for trace in trial.traces.values()])
    skipped = blurred.amax(0)[:, None] > _BLURRED_AT_SEAMS
    trace = trial.traces[name]
    return trace._replace(
        weights=trace.weights.masked_fill(skipped, 0),
        times=trace.times.masked_fill(skipped, math.nan),
    )


def _adds_up_to_one(trace: Trace) -> bool:
    totals = trace.weights.sum(0).quantile(0.9, dim=-1)
    return bool((((totals - 1).abs() < 0.02) | (totals == 0)).all())

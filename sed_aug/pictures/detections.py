"""A detector's scores and detections beside the truth."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from sed_aug import arguments
from sed_aug.events import Event, merge_overlaps
from sed_aug.metrics.clip_scores import ClipScores
from sed_aug.metrics.corpus import Corpus, Scores, Truth
from sed_aug.metrics.postprocessing import detect_events
from sed_aug.pictures import style

MAX_ROWS = 8
_WIDTH, _ROW, _GAP = 10, 0.4, 0.62  # inches
# Where scores of 0 and 1 lie within a row, and the bar of detections under them.
_ZERO, _ONE, _BAR = 0.74, 0.1, (0.8, 0.13)
_TRUTH: dict[str, Any] = {"facecolor": style.SKY, "alpha": 0.35, "linewidth": 0}
_DETECTED: dict[str, Any] = {"color": style.RED, "linewidth": 0.3}  # so that none is too thin
_SCORE: dict[str, Any] = {"color": style.INK, "linewidth": 0.9}
_THRESHOLD: dict[str, Any] = {"color": style.FAINT, "linewidth": 0.6, "linestyle": ":"}


class _Excerpt(NamedTuple):
    """A stretch of a clip, with the classes that are worth a row."""

    name: str
    classes: list[str]
    scores: ClipScores
    truth: list[Event]
    left_out: str


def detections_figure(
    scores: Scores,
    truth: Truth,
    classes: Sequence[str],
    threshold: float = 0.5,
    *,
    clips: int = 4,
    seconds: float = 30.0,
) -> Figure:
    """A few clips, picked at even steps from those with events, however well they scored.

    Args:
        scores, truth, classes, threshold: as for `metrics.evaluate`.
        clips: how many to draw.
        seconds: of a longer clip, this much is drawn, from just before its first event.
    """
    threshold = arguments.number("threshold", threshold)
    seconds = arguments.positive("seconds", seconds)
    ids = _picked(scores, truth, arguments.integer("clips", clips, 1, 64))
    chosen = {i: scores[i] for i in ids}
    names = Corpus(chosen, {i: truth[i] for i in ids if i in truth}, classes).classes
    excerpts = [_excerpt(i, scores[i], truth[i], names, threshold, seconds) for i in ids]

    left = style.inches_for([style.shortened(name) for e in excerpts for name in e.classes])
    heights = [_ROW * len(excerpt.classes) for excerpt in excerpts]
    figure, top = style.page(_WIDTH, sum(heights) + _GAP * len(heights) + 0.6), 0.7
    for excerpt, height in zip(excerpts, heights, strict=True):
        _draw(style.panel(figure, left, top, _WIDTH - left - 0.25, height), excerpt, threshold)
        top += height + _GAP
    figure.axes[-1].set_xlabel("seconds", size=style.SMALL)
    key = [
        Patch(**_TRUTH, label="truth"),
        Patch(**_DETECTED, label="detected"),
        Line2D([], [], **_SCORE, label="score, from 0 to 1"),
        Line2D([], [], **_THRESHOLD, label=f"threshold {threshold:g}"),
    ]
    figure.legend(handles=key, loc="upper center", ncols=4, frameon=False, fontsize=style.NORMAL)
    return figure


def _picked(scores: Scores, truth: Truth, count: int) -> list[Any]:
    ids = [i for i in scores if len(truth.get(i, ()))] or list(scores)
    return [ids[at] for at in style.spread(len(ids), count)]


def _excerpt(
    clip_id: Any,
    clip: ClipScores,
    events: Sequence[Event],
    classes: list[str],
    threshold: float,
    seconds: float,
) -> _Excerpt:
    edges, events = np.asarray(clip.edges, float), merge_overlaps(events)
    onset = events[0].onset if events else 0
    start = max(min(onset - seconds / 10, edges[-1] - seconds), edges[0])
    first = int(np.searchsorted(edges, start, "right")) - 1
    stop = min(int(np.searchsorted(edges, start + seconds)), len(edges) - 1)
    values, shown = np.asarray(clip.scores)[:, first:stop].astype(float), edges[first : stop + 1]
    events = [event for event in events if event.offset > shown[0] and event.onset < shown[-1]]

    true, peaks = np.isin(classes, [event.label for event in events]), values.max(axis=1)
    wanted = max(int(np.count_nonzero(true | (peaks > threshold))), 1)
    # True classes are not ranked by their scores, which would hide the missed ones first.
    rows = np.sort(np.lexsort((np.where(true, 0, -peaks), ~true))[: min(wanted, MAX_ROWS)])
    left_out = style.not_drawn(wanted - MAX_ROWS)
    left_out += [f"part of {edges[-1]:,.0f} s"] * (len(shown) < len(edges))
    names = [classes[k] for k in rows]
    return _Excerpt(clip_id, names, ClipScores(values[rows], shown), events, "; ".join(left_out))


def _draw(axes: Axes, excerpt: _Excerpt, threshold: float) -> None:
    def spans(events: list[Event], name: str) -> list[tuple[float, float]]:
        return [(onset, offset - onset) for onset, offset, label in events if label == name]

    def level(score: Any) -> Any:
        return _ZERO + (_ONE - _ZERO) * np.clip(score, 0, 1)

    values, edges = excerpt.scores
    detected = detect_events(excerpt.scores, excerpt.classes, threshold)
    for row, name in enumerate(excerpt.classes):
        true = spans(excerpt.truth, name)
        axes.broken_barh(true, (row, 1), **_TRUTH, gid="truth")
        found = spans(detected, name)
        axes.broken_barh(found, (row + _BAR[0], _BAR[1]), **_DETECTED, gid="detected")
        steps = row + level(np.append(values[row], values[row, -1]))
        axes.step(edges, steps, where="post", **_SCORE)
    rows = np.arange(len(excerpt.classes))
    axes.hlines(rows + level(threshold), edges[0], edges[-1], **_THRESHOLD)
    axes.hlines(rows[1:], edges[0], edges[-1], color=style.RULE, linewidth=0.8)
    axes.set_xlim(edges[0], edges[-1])
    axes.ticklabel_format(axis="x", useOffset=False)
    style.name_rows(axes, [style.shortened(name) for name in excerpt.classes])
    style.caption(axes, style.shortened(excerpt.name, 60))
    style.caption(axes, excerpt.left_out, right=True)

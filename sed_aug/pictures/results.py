"""Pictures of results: PSD-ROC curves, scores beside the true events, and confused classes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from sed_aug import arguments
from sed_aug.events import Event, merge_overlaps
from sed_aug.metrics.clip_scores import ClipScores, detect_events
from sed_aug.metrics.packing import Durations, PackedScores, Scores, Truth
from sed_aug.metrics.roc import PSDS1, PSDS2, compute_roc
from sed_aug.metrics.tagging import Tags, TagScores
from sed_aug.pictures import style

MAX_ROWS = 8
_MAX_CONFUSED = 30
_WIDTH, _ROW, _GAP = 10, 0.4, 0.62  # inches
# As fractions of a row's height from its top: the scores 0 and 1, and the bar of detections.
_ZERO, _ONE, _BAR = 0.74, 0.1, (0.8, 0.13)
_TRUTH: dict[str, Any] = {"facecolor": style.SKY, "alpha": 0.35, "linewidth": 0}
_DETECTED: dict[str, Any] = {"color": style.RED, "linewidth": 0.3}  # so short events show
_SCORE: dict[str, Any] = {"color": style.INK, "linewidth": 0.9}
_THRESHOLD: dict[str, Any] = {"color": style.FAINT, "linewidth": 0.6, "linestyle": ":"}
_SCENARIOS = (
    ("PSDS1", "rewards exact timing", PSDS1, style.BLUE),
    ("PSDS2", "rewards telling classes apart", PSDS2, style.GREEN),
)


def psd_roc_figure(
    scores: Scores, truth: Truth, classes: Sequence[str], *, durations: Durations | None = None
) -> Figure:
    """Draw the two PSD-ROC curves whose areas are PSDS1 and PSDS2.

    Args:
        scores: The `ClipScores` of each clip, by clip id.
        truth: The true events of the same clips.
        classes: The name of each row of the scores.
        durations: The length of each clip in seconds. By default it is the clip's last edge.

    Examples:
        >>> import numpy as np
        >>> from sed_aug.events import Event
        >>> from sed_aug.metrics import ClipScores
        >>> from sed_aug.pictures import psd_roc_figure
        >>> scores = {"a": ClipScores(np.array([[0.9, 0.1, 0.4, 0.1]]), edges=np.arange(5))}
        >>> truth = {"a": [Event(0, 1, "dog"), Event(2, 3, "dog")]}
        >>> psd_roc_figure(scores, truth, ["dog"]).savefig("psd_roc.png")
    """
    packed = PackedScores(scores, truth, classes, durations)
    figure = style.make_page(9, 3.9)
    for column, (name, purpose, scenario, colour) in enumerate(_SCENARIOS):
        curve = compute_roc(packed, scenario)
        axes = style.add_panel(figure, 0.8 + 4.2 * column, 0.4, 3.8, 2.95)
        axes.step(*curve, where="post", color=colour, clip_on=False, zorder=3)
        axes.fill_between(*curve, step="post", color=colour, alpha=0.15, linewidth=0)
        axes.set(xlim=(0, scenario.max_efpr), ylim=(0, 1))
        axes.set_xlabel("effective false positives per hour", size=style.NORMAL)
        axes.grid(color=style.RULE, linewidth=0.5)
        style.add_caption(axes, f"{name} = {curve.area:.3f}", bold=True)
        style.add_caption(axes, purpose, right=True)
    figure.axes[0].set_ylabel(
        "true positive rate\n(mean minus standard deviation)", size=style.NORMAL
    )
    return figure


def confusion_figure(scores: TagScores, truth: Tags, classes: Sequence[str]) -> Figure:
    """Draw how often each class has the top score in the clips of each tag.

    With more than 30 classes, it shows those that are confused most often.

    Args:
        scores: One score for each class, by clip id.
        truth: The tags of the same clips. A clip whose top class is one of them counts only there.
        classes: The name of each score.

    Examples:
        >>> from sed_aug.pictures import confusion_figure
        >>> scores, truth = {"a": [0.9, 0.2], "b": [0.6, 0.4]}, {"a": ["dog"], "b": ["cat"]}
        >>> confusion_figure(scores, truth, ["dog", "cat"]).savefig("confusion.png")
    """
    rows, counts = {name: row for row, name in enumerate(classes)}, Counter[tuple[int, int]]()
    for clip_id, values in scores.items():
        top, true = int(np.argmax(values)), [rows[tag] for tag in truth[clip_id]]
        counts.update((row, top) for row in ([top] if top in true else true))
    errors = Counter(at for pair in counts.elements() if pair[0] != pair[1] for at in pair)
    shown = sorted(sorted(rows.values(), key=lambda row: -errors[row])[:_MAX_CONFUSED])
    table = np.array([[counts[row, column] for column in shown] for row in shown])
    names = [style.shorten(classes[row]) for row in shown]
    margin, size = style.estimate_width(names) + 0.3, max(0.32 * len(shown), 2.5)
    figure = style.make_page(margin + size + 0.3, margin + size + 0.4)
    axes = style.add_panel(figure, margin, 0.4, size, size)
    fractions = table / table.sum(1, keepdims=True).clip(min=1)
    axes.pcolormesh(fractions, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(table):
        colour = "white" if fractions[row, column] > 0.5 else style.INK
        text: dict[str, Any] = {"ha": "center", "va": "center", "size": style.SMALL}
        axes.text(column + 0.5, row + 0.5, str(table[row, column]), color=colour, **text)
    style.name_rows(axes, names)
    axes.set_xticks(np.arange(len(names)) + 0.5, names, rotation=90, parse_math=False)
    axes.set_xlabel("class with the top score", size=style.NORMAL)
    axes.set_ylabel("true tag", size=style.NORMAL)
    style.add_caption(axes, "Clips", bold=True)
    style.add_caption(axes, style.describe_hidden_classes(len(classes) - len(shown)), right=True)
    return figure


class _Excerpt(NamedTuple):
    """The part of a clip that is drawn. `left_out` tells the reader what is not."""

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
    """Draw the scores, the detections and the true events of a few clips.

    The clips are picked at even steps from those that have events, however well they scored.
    Each shows up to 8 classes. Classes with a true event are chosen first.

    Args:
        scores: The `ClipScores` of each clip, by clip id.
        truth: The true events of the same clips.
        classes: The name of each row of the scores.
        threshold: A frame counts as detected if its score is above this.
        clips: How many clips to draw, up to 64.
        seconds: How much of a longer clip is drawn, starting just before its first event.

    Examples:
        >>> import numpy as np
        >>> from sed_aug.events import Event
        >>> from sed_aug.metrics import ClipScores
        >>> from sed_aug.pictures import detections_figure
        >>> scores = {"a": ClipScores(np.array([[0.9, 0.1, 0.4, 0.1]]), edges=np.arange(5))}
        >>> truth = {"a": [Event(0, 1, "dog"), Event(2, 3, "dog")]}
        >>> detections_figure(scores, truth, ["dog"]).savefig("detections.png")
    """
    threshold = arguments.number("threshold", threshold)
    seconds = arguments.positive("seconds", seconds)
    ids = _pick_clips(scores, truth, arguments.integer("clips", clips, 1, 64))
    chosen = {i: scores[i] for i in ids}
    names = PackedScores(chosen, {i: truth[i] for i in ids if i in truth}, classes).classes
    excerpts = [_cut_excerpt(i, scores[i], truth[i], names, threshold, seconds) for i in ids]

    left = style.estimate_width([style.shorten(name) for e in excerpts for name in e.classes])
    heights = [_ROW * len(excerpt.classes) for excerpt in excerpts]
    figure, top = style.make_page(_WIDTH, sum(heights) + _GAP * len(heights) + 0.6), 0.7
    for excerpt, height in zip(excerpts, heights, strict=True):
        _draw_excerpt(
            style.add_panel(figure, left, top, _WIDTH - left - 0.25, height), excerpt, threshold
        )
        top += height + _GAP
    figure.axes[-1].set_xlabel("seconds", size=style.SMALL)
    legend = [
        Patch(**_TRUTH, label="truth"),
        Patch(**_DETECTED, label="detected"),
        Line2D([], [], **_SCORE, label="score, from 0 to 1"),
        Line2D([], [], **_THRESHOLD, label=f"threshold {threshold:g}"),
    ]
    figure.legend(handles=legend, loc="upper center", ncols=4, frameon=False, fontsize=style.NORMAL)
    return figure


def _pick_clips(scores: Scores, truth: Truth, count: int) -> list[Any]:
    ids = [i for i in scores if len(truth.get(i, ()))] or list(scores)
    return [ids[at] for at in style.spread(len(ids), count)]


def _cut_excerpt(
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
    # True classes come first, whatever their scores, so that missed classes are not hidden.
    rows = np.sort(np.lexsort((np.where(true, 0, -peaks), ~true))[: min(wanted, MAX_ROWS)])
    remarks = [style.describe_hidden_classes(wanted - MAX_ROWS)]
    if len(shown) < len(edges):
        remarks.append(f"part of {edges[-1]:,.0f} s")
    names = [classes[k] for k in rows]
    left_out = "; ".join(filter(None, remarks))
    return _Excerpt(clip_id, names, ClipScores(values[rows], shown), events, left_out)


def _draw_excerpt(axes: Axes, excerpt: _Excerpt, threshold: float) -> None:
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
    style.name_rows(axes, [style.shorten(name) for name in excerpt.classes])
    style.add_caption(axes, style.shorten(excerpt.name, 60))
    style.add_caption(axes, excerpt.left_out, right=True)

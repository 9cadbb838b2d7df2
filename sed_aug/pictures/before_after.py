"""Clips side by side before and after augmentation, with their labels under them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sed_aug import arguments
from sed_aug.batch import Batch
from sed_aug.pictures import style
from sed_aug.pictures.label_bars import Labels, as_array, draw_labels, drawn_streams
from sed_aug.pictures.ruler import Ruler
from sed_aug.pictures.spectrogram import draw_spectrogram, mark_bands, shared_colours
from sed_aug.scale import Scale

MAX_CLIPS = 32
MAX_CLASSES = 10  # for each clip
_ROW, _ABOVE, _BELOW, _BETWEEN, _COLOUR_BAR = 0.17, 0.3, 0.25, 0.42, 0.95  # inches


class _Side(NamedTuple):
    """One clip on one side. `end` is its valid time and `padded` its batch's."""

    values: np.ndarray
    labels: Labels
    end: float
    padded: float


@dataclass
class _Pair:
    name: str
    before: _Side
    after: _Side

    def __post_init__(self) -> None:
        peaks = [*self.before.labels.peaks().items(), *self.after.labels.peaks().items()]
        ranked = list(dict(sorted(peaks, key=lambda peak: -peak[1])))
        self.classes, self.left_out = sorted(ranked[:MAX_CLASSES]), len(ranked[MAX_CLASSES:])


def before_after_figure(
    before: Batch,
    after: Batch,
    ruler: Ruler | None = None,
    classes: Sequence[str] | None = None,
    *,
    rows: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    titles: tuple[str, str] = ("before", "after"),
    width: float = 12.0,
    clip_height: float = 1.5,
) -> Figure:
    """Spectrograms on one colour scale, in true decibels if both batches have them.

    Args:
        before, after: batches of features. Of several channels the first is drawn.
        ruler: puts the axes in seconds and hertz, as `Ruler.of(front_end)` does.
        classes: the name of each row of the labels.
        rows: the clips to draw; by default four, at even steps through the batch.
        names: one for each clip of the batch.
        width, clip_height: of the figure and of one spectrogram, in inches.
    """
    ruler = ruler or Ruler()
    rows = style.spread(before.clips, 4) if rows is None else rows
    _check(before, after, ruler, classes, rows, names)
    in_decibels = all(
        b.scale is not None and Scale.of(b.scale).has_decibels for b in (before, after)
    )
    pairs = [
        _Pair("" if names is None else style.shortened(names[row], 36), *sides)
        for row, *sides in zip(
            rows,
            *(_sides(batch, rows, ruler, in_decibels) for batch in (before, after)),
            strict=True,
        )
    ]
    drawn = sorted({k for pair in pairs for k in pair.classes})
    named = {k: style.shortened(f"class {k}" if classes is None else classes[k]) for k in drawn}
    palette = {k: style.PALETTE[at % len(style.PALETTE)] for at, k in enumerate(drawn)}
    sides = [side for pair in pairs for side in (pair.before, pair.after)]
    colours = shared_colours([side.values for side in sides], in_decibels)

    left = max(style.inches_for(list(named.values())), 0.7)
    across = (width - left - _BETWEEN - _COLOUR_BAR) / 2
    heights = [_ABOVE + clip_height + _ROW * len(pair.classes) + _BELOW for pair in pairs]
    key = _key(sides)
    figure, top = style.page(width, sum(heights) + 0.2 + 0.2 * bool(key)), _ABOVE
    for pair, height in zip(pairs, heights, strict=True):
        duration = max(pair.before.end, pair.after.end) or pair.after.padded
        for column, side in enumerate((pair.before, pair.after)):
            x = left + column * (across + _BETWEEN)
            stack = [style.panel(figure, x, top, across, clip_height)]
            image = draw_spectrogram(stack[0], side.values, ruler, colours)
            mark_bands(stack[0], ruler, clip_height)
            if pair.classes:
                below = top + clip_height
                stack.append(style.panel(figure, x, below, across, _ROW * len(pair.classes)))
                draw_labels(stack[1], side.labels, pair.classes, palette)
                style.name_rows(stack[1], [named[k] for k in pair.classes])
            _mark_time(stack, side.end, duration)
            if pair is pairs[0]:
                style.caption(stack[0], style.shortened(titles[column], 56), bold=True)
            if pair is pairs[-1]:
                unit = "seconds" if ruler.frame_seconds else "frames"
                stack[-1].set_xlabel(unit, size=style.SMALL, labelpad=2)
            if column == 0:
                more = style.not_drawn(pair.left_out)
                style.caption(stack[0], "; ".join(filter(None, [pair.name, *more])), right=True)
            else:
                for axes in stack:
                    axes.set(yticklabels=[], ylabel="")
        top += height
    bar = style.panel(figure, width - _COLOUR_BAR + 0.2, _ABOVE, 0.1, clip_height)
    figure.colorbar(image, bar, extend="min").set_label(
        "dB" if in_decibels else "value", size=style.SMALL, labelpad=2
    )
    figure.text(left / width, 0.08 / figure.get_figheight(), key, size=style.SMALL, c=style.FAINT)
    return figure


def _check(
    before: Batch,
    after: Batch,
    ruler: Ruler,
    classes: Sequence[str] | None,
    rows: Sequence[int],
    names: Sequence[str] | None,
) -> None:
    arguments.integer("the number of clips to draw", len(rows), 1, MAX_CLIPS)
    for batch in before, after:
        batch.require_features("a picture")
        for row in rows:
            arguments.integer("rows", row, 0, batch.clips - 1)
        counts = [
            ("names", names, batch.clips, "clips"),
            ("band_hertz", ruler.band_hertz, batch.bands, "bands"),
        ]
        for stream, labels in drawn_streams(batch).items():
            counts.append(("classes", classes, labels.shape[1], f"in its {stream} labels"))
        for name, given, count, what in counts:
            if given is not None and len(given) != count:
                raise ValueError(
                    f"{name} has {len(given)} entries, but the batch has {count} {what}"
                )


def _sides(batch: Batch, rows: Sequence[int], ruler: Ruler, in_decibels: bool) -> list[_Side]:
    step, lengths = ruler.frame_seconds or 1, batch.valid_frames().tolist()
    values = batch.signal.detach()
    values = (values[:, 0] if values.ndim == 4 else values).float()
    if in_decibels:
        values = batch.require_scale("a picture").to_db(values)
    padded = batch.frames * step
    return [
        _Side(
            as_array(values[row, :, : lengths[row]]),
            Labels.of(batch, row, padded),
            lengths[row] * step,
            padded,
        )
        for row in rows
    ]


def _mark_time(stack: Sequence[Axes], end: float, duration: float) -> None:
    for axes in stack:
        if end < duration:
            axes.axvspan(end, duration, fc="white", ec=style.RULE, hatch="////", lw=0, zorder=3)
        axes.set_xlim(0, duration)
    for axes in stack[:-1]:
        axes.set_xticks([])


def _key(sides: Sequence[_Side]) -> str:
    """Explains those marks that the picture has."""
    labels = [side.labels for side in sides]
    strong = [each.strong.values for each in labels if each.strong is not None]
    ends = [side.end for side in sides]
    marks = {
        "A pale bar is a soft label, filled to its value.": any((s % 1).any() for s in strong),
        "Lines are pseudo-labels.": any(each.pseudo is not None for each in labels),
        "Numbers are weak labels.": any(each.weak is not None for each in labels),
        "Hatching is padding.": ends[::2] != ends[1::2],
    }
    return "  ".join(text for text, present in marks.items() if present)

"""A comparison as one figure: for each metric, the scores and the differences."""

import math
import textwrap

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sed_aug.comparison.statistics import UNCONFIRMED
from sed_aug.comparison.study import Cell, Comparison
from sed_aug.comparison.tables import verdict
from sed_aug.pictures.style import BLUE, DPI, FAINT, ORANGE, RED

MOST_ROWS = 40
_COLOURS = {"higher": BLUE, "lower": RED, UNCONFIRMED: ORANGE}


@rc_context(
    {"text.parse_math": False, "font.size": 9, "axes.titlesize": 9.5}
)  # a $ in a label is no formula
def draw_chart(comparison: Comparison) -> Figure:
    """Shows the first `MOST_ROWS` rows, and the baselines."""
    baselines = comparison.baselines
    lines = [
        line
        for rank, line in enumerate(comparison.lines)
        if rank < MOST_ROWS or line.label in baselines[:MOST_ROWS]
    ]
    labels = [_wrapped(line.label) for line in lines]
    pitch = 0.16 + 0.15 * max(map(len, labels))
    height = len(comparison.metrics) * (0.8 + pitch * len(lines))
    figure = Figure((11 if baselines else 7, height + 0.2), dpi=DPI, layout="constrained")
    panels = figure.subplots(
        len(comparison.metrics), 2 if baselines else 1, sharey=True, squeeze=False
    )
    for metric, row in zip(comparison.metrics, panels, strict=True):
        cells = [line.cells[metric] for line in lines]
        _draw_scores(row[0], cells)
        row[0].set_title(f"{metric}: seeds, mean ± deviation", loc="left")
        if baselines:
            _draw_differences(row[1], cells)
            source = baselines[0] if len(baselines) == 1 and len(baselines[0]) < 20 else "baseline"
            row[1].set_title(f"difference from {source}, 95% interval", loc="left")
    panels[0, 0].set_yticks(range(len(lines)), map("\n".join, labels))
    panels[0, 0].set_ylim(len(lines) - 0.5, -0.5)
    for axes in panels.flat:
        axes.grid(color="#e8e8e8")
        axes.set_axisbelow(True)
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
    if len(lines) < len(comparison.lines):
        figure.suptitle(f"{len(lines)} of {len(comparison.lines)} rows; the table has them all")
    figure.draw_without_rendering()  # makes the ticks' texts while the settings above hold
    return figure


def _wrapped(label: str) -> list[str]:
    """Breaks after a + too, for a chain has no spaces."""
    lines = textwrap.wrap(label.replace("+", "+ "), 54, max_lines=5, placeholder=" ...")
    return [line.replace("+ ", "+") for line in lines]


def _draw_scores(axes: Axes, cells: list[Cell]) -> None:
    for y, cell in enumerate(cells):
        scores = list(cell.scores.values())
        axes.plot(scores, [y + 0.2] * len(scores), ".", color="#999999")
        axes.errorbar(cell.mean, y, xerr=cell.deviation, fmt="o", color="black", markersize=5)


def _draw_differences(axes: Axes, cells: list[Cell]) -> None:
    axes.axvline(0, color="black", linewidth=0.8)
    for y, cell in enumerate(cells):
        text = verdict(cell)
        colour = _COLOURS.get(text, FAINT)
        if gap := cell.difference:
            axes.errorbar(gap.mean, y, xerr=gap.high - gap.mean, fmt="o", color=colour, capsize=3)
            if not math.isnan(percent := gap.percent(gap.mean)):
                text = f"{percent:+.1f}%, {text}"
        axes.text(1.02, y, text, color=colour, va="center", transform=axes.get_yaxis_transform())

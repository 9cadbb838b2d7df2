"""The colours, type and page layout that all figures share."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, FAINT, RULE = "#222222", "#666666", "#d5d5d5"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PINK, SKY = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
)
PALETTE = (BLUE, ORANGE, GREEN, RED, PINK, SKY)
SMALL, NORMAL = 8, 10
DPI = 110


def shortened(name: object, letters: int = 22) -> str:
    """On one line, and cut in the middle, since names often differ at their ends."""
    text = " ".join(str(name).split())
    if len(text) <= letters:
        return text
    tail = letters // 3
    return f"{text[: letters - tail - 1]}…{text[-tail:]}"


def not_drawn(classes: int) -> list[str]:
    """The remark for a caption, if any is needed."""
    return [f"{classes} more class{'es' * (classes > 1)} not drawn"] * (classes > 0)


def spread(total: int, count: int) -> list[int]:
    """Up to `count` of the numbers below `total`, at even steps."""
    count = min(count, total)
    return [step * total // count for step in range(count)]


def inches_for(names: Sequence[str]) -> float:
    """About the width that the longest of `names` takes beside an axis."""
    return 0.2 + 0.07 * max(map(len, names), default=0)


def page(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=DPI, facecolor="white")


def panel(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Axes placed in inches from the top left corner, which is quicker than a layout engine."""
    across, down = figure.get_size_inches()
    axes = figure.add_axes(
        (left / across, 1 - (top + height) / down, width / across, height / down)
    )
    axes.tick_params(labelsize=SMALL, length=2, pad=2, color=FAINT, labelcolor=INK)
    axes.spines[:].set_color(RULE)
    return axes


def caption(axes: Axes, text: str, *, right: bool = False, bold: bool = False) -> None:
    """A line above `axes`. A `$` in it stays one."""
    axes.annotate(
        text,
        (int(right), 1),
        (0, 4),
        xycoords="axes fraction",
        textcoords="offset points",
        ha="right" if right else "left",
        size=SMALL if right else NORMAL,
        color=FAINT if right else INK,
        weight="bold" if bold else "normal",
        parse_math=False,
    )


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Makes row i, counted from the top, span i to i + 1."""
    axes.set_yticks([row + 0.5 for row in range(len(names))], names, parse_math=False)
    axes.tick_params(axis="y", length=0, pad=4)
    axes.set_ylim(max(len(names), 1), 0)

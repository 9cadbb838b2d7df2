"""The curves whose areas are PSDS1 and PSDS2."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from sed_aug.metrics.corpus import Corpus, Durations, Scores, Truth
from sed_aug.metrics.roc import PSDS1, PSDS2, overall_roc
from sed_aug.pictures import style

_SCENARIOS = (
    ("PSDS1", "rewards exact timing", PSDS1, style.BLUE),
    ("PSDS2", "rewards telling classes apart", PSDS2, style.GREEN),
)


def psd_roc_figure(
    scores: Scores, truth: Truth, classes: Sequence[str], *, durations: Durations | None = None
) -> Figure:
    """Both PSD-ROC curves, from the arguments of `metrics.evaluate`."""
    corpus = Corpus(scores, truth, classes, durations)
    figure = style.page(9, 3.9)
    for column, (name, purpose, scenario, colour) in enumerate(_SCENARIOS):
        curve = overall_roc(corpus, scenario)
        axes = style.panel(figure, 0.8 + 4.2 * column, 0.4, 3.8, 2.95)
        axes.step(*curve, where="post", color=colour, clip_on=False, zorder=3)
        axes.fill_between(*curve, step="post", color=colour, alpha=0.15, linewidth=0)
        axes.set(xlim=(0, scenario.max_efpr), ylim=(0, 1))
        axes.set_xlabel("effective false positives an hour", size=style.NORMAL)
        axes.grid(color=style.RULE, linewidth=0.5)
        style.caption(axes, f"{name} = {curve.area:.3f}", bold=True)
        style.caption(axes, purpose, right=True)
    figure.axes[0].set_ylabel(
        "true positive rate\n(mean less deviation over classes)", size=style.NORMAL
    )
    return figure

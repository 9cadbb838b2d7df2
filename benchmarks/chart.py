"""The table and the chart of a run."""

from pathlib import Path

from benchmarks.timing import describe_machine, optional_peer

Results = dict[str, dict[str, float]]  # work: side: median seconds


def table(results: Results) -> str:
    rows = [
        f"| {work} | {side} | {seconds * 1e3:.1f} | {seconds / sides['ours']:.2f} |"
        for work, sides in results.items()
        for side, seconds in sides.items()
    ]
    return "\n".join(["| work | side | ms | times ours |", "|---|---|--:|--:|", *rows])


def draw(results: Results, path: Path) -> None:
    if (figures := optional_peer("matplotlib.figure")) is None:
        return
    heights = [len(sides) + 0.5 for sides in results.values()]
    figure = figures.Figure(
        figsize=(8, 0.22 * sum(heights) + 0.6 * len(heights)), layout="constrained"
    )
    figure.suptitle(f"Median time on one thread; shorter is faster\n{describe_machine()}", size=10)
    panels = figure.subplots(len(results), squeeze=False, height_ratios=heights)[:, 0]
    for panel, (work, sides) in zip(panels, results.items(), strict=True):
        names = sorted(sides, key=sides.__getitem__, reverse=True)
        colours = ["tab:blue" if name == "ours" else "lightgrey" for name in names]
        bars = panel.barh(names, [sides[name] for name in names], color=colours)
        panel.bar_label(bars, [f"{sides[name] * 1e3:,.1f} ms" for name in names], padding=3, size=8)
        panel.set_title(work, loc="left", size=10, weight="bold")
        panel.set(xticks=[], xlim=(0, 1.15 * max(sides.values())))
        panel.tick_params(labelsize=8, length=0)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    print(f"The chart is in {path}")

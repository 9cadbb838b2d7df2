"""Compare the runs of a sweep over chains and seeds, in one table and one chart.

Runs are found at any depth under the folders. Those that differ only in their seed form a row.
"""

from pathlib import Path

from sed_aug.commands.main import exit_on_user_error, make_parser
from sed_aug.storage import atomic_write, refuse_to_replace

_SUFFIXES = ".md", ".csv", ".png"


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="FOLDER", help="multirun folders, or single runs")
    add(
        "-m",
        "--metric",
        action="extend",
        type=lambda names: names.split(","),
        help="numbers in metrics.json, as in psds1,validation.psds1; default: psds1 or map",
    )
    add("-b", "--baseline", help="a row's label, its chain, or its runs' folder; default: none")
    add(
        "--ignore",
        action="extend",
        type=lambda keys: keys.split(","),
        default=[],
        metavar="KEY",
        help="settings that may differ within a row, as in data.root,trainer.devices",
    )
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("outputs/comparison"),
        help="writes OUTPUT.md, OUTPUT.csv and OUTPUT.png; default: %(default)s",
    )
    add("--overwrite", action="store_true", help="replace these three files")
    options = parser.parse_args(argv)
    with exit_on_user_error():
        from sed_aug.comparison.formatting import draw_chart, format_csv, format_markdown
        from sed_aug.comparison.study import compare_runs

        paths = _name_output_files(options.output)
        if not options.overwrite:
            refuse_to_replace(paths, "--overwrite")
        comparison = compare_runs(
            options.folders, options.metric or (), options.baseline, options.ignore
        )
        print(table := format_markdown(comparison))
        with (
            atomic_write(paths[0]) as page,
            atomic_write(paths[1]) as sheet,
            atomic_write(paths[2]) as chart,
        ):
            page.write_text(table, "utf-8")
            sheet.write_text(format_csv(comparison), "utf-8")
            draw_chart(comparison).savefig(chart, format="png")
        print(f"Wrote {', '.join(map(str, paths))}")


def _name_output_files(output: Path) -> list[Path]:
    if output.is_dir():
        output /= "comparison"
    stem = output.with_suffix("") if output.suffix in _SUFFIXES else output
    return [Path(f"{stem}{suffix}") for suffix in _SUFFIXES]

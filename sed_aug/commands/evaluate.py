"""Score predictions against labels: PSDS1, PSDS2, event F1 and segment F1, by class too.

Every labelled clip counts. The clips and classes that only one side has are named.
"""

from pathlib import Path

from sed_aug.commands.errors import parser_for, reported


def main(argv: list[str] | None = None) -> None:
    parser = parser_for(__doc__)
    add = parser.add_argument
    add("predictions", type=Path, help="what predict wrote, or any file or folder of events")
    add("labels", type=Path, help="a label file, or a folder of them")
    add("--durations", type=Path, metavar="TABLE", help="with the columns filename and duration")
    add("--audio", type=Path, metavar="FOLDER", help="the recordings, for their durations")
    add("--collar", type=float, default=0.2, help="of event F1, in seconds; default: %(default)s")
    add("--threshold", type=float, help="of F1; default: 0.5 for frame scores, none for events")
    add("--label-column", metavar="NAME", help="where the labels' table has its classes")
    add("--predicted-column", metavar="NAME", help="where the predictions' table has them")
    add("--names", type=Path, metavar="TABLE", help="new names for the labels' classes")
    add("--ignore", nargs="+", default=[], metavar="LABEL", help="labels to leave out")
    add("--pattern", default="*", help="which files to read in a folder of labels")
    add(
        "--json", type=Path, metavar="FILE", help="also write every figure and name to a .json file"
    )
    options = vars(parser.parse_args(argv))
    with reported():
        from sed_aug.inference.evaluation import evaluate_files
        from sed_aug.inference.summary import as_json, as_text
        from sed_aug.storage import replacing

        # So that a slip on the command line cannot replace a label file.
        if (path := options.pop("json")) and path.suffix.lower() != ".json":
            raise ValueError(f"--json must name a .json file, got {path}")
        evaluation = evaluate_files(**options)
        print(as_text(evaluation))
        if path:
            with replacing(path) as partial:
                partial.write_text(as_json(evaluation))

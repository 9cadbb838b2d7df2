"""Score predictions against labels: timed events, tags, or a folder of class folders.

Timed events give PSDS1, PSDS2, event F1, segment F1, and precision and recall by overlap. Clip
labels give mAP, AUROC and accuracy. It prints them overall, for each class, and for a constant.
An unknown duration or an ambiguous clip name is an error.
"""

import argparse
import re
from functools import partial
from pathlib import Path

from sed_aug.commands.main import exit_on_user_error, make_parser

_SHARED_OPTIONS = "format", "label", "pattern"  # each also exists as --predicted-NAME


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("predictions", type=Path, help="what predict wrote, or another tool's events or scores")
    add("labels", type=Path, help="a label file, a folder of them, or of class folders")
    add("--durations", type=Path, metavar="TABLE", help="with the columns filename and duration")
    add("--audio", type=Path, metavar="FOLDER", help="the recordings, for their durations")
    add("--collar", type=float, help="for event F1, in seconds; default: the run's, or 0.2")
    add("--threshold", type=float, help="for F1; default: the run's, or 0.5 for frame scores")
    add("--no-labels", choices=["empty", "skip"], help="for predicted clips without labels")
    add("--no-predictions", choices=["missed", "skip"], help="for labelled, unpredicted clips")
    add("--format", help="the format of the label files, or class_folders; default: detected")
    add("--background", metavar="NAME", help="the class folder whose clips have no class")
    add_columns = partial(
        add, nargs="+", action="extend", type=_parse_columns, metavar="KEY=COLUMN"
    )
    add_columns(
        "--columns",
        help="the labels' columns, by header or by position from 0, as in onset=Start offset=2",
    )
    add("--label", metavar="CLASS", help="the class of labelled events that have none")
    add("--label-column", metavar="NAME", help="the column of classes in the labels")
    add("--predicted-column", metavar="NAME", help="the column of classes in the predictions")
    add_columns("--predicted-columns", help="as --columns, for another tool's events")
    for name in _SHARED_OPTIONS:
        add(f"--predicted-{name}", metavar=name.upper(), help=f"as --{name}, for those events")
    add("--names", type=Path, metavar="TABLE", help="new names for the labels' classes")
    add("--ignore", nargs="+", default=[], metavar="LABEL", help="labels to leave out")
    add("--pattern", default="*", help="which files to read in a folder of labels")
    add("--json", type=Path, metavar="FILE", help="also write all results to this .json file")
    add("--overwrite", action="store_true", help="replace the file of --json")
    options = vars(parser.parse_args(argv))
    overwrite = options.pop("overwrite")
    for name in filter(options.get, ("columns", "predicted_columns")):
        options[name] = {key: at for each in options[name] for key, at in each.items()}
    options["predicted_options"] = {
        name: options.pop(f"predicted_{name}") for name in ("columns", *_SHARED_OPTIONS)
    }
    with exit_on_user_error():
        from sed_aug.inference.evaluation import evaluate_files
        from sed_aug.inference.formatting import format_json, format_text
        from sed_aug.storage import atomic_write, refuse_to_replace

        # The suffix is required so that a typing mistake cannot replace a label file.
        if (path := options.pop("json")) and path.suffix.lower() != ".json":
            raise ValueError(f"--json must name a .json file, got {path}")
        if path and not overwrite:
            refuse_to_replace([path], "--overwrite")
        evaluation = evaluate_files(**options)
        print(format_text(evaluation))
        if path:
            with atomic_write(path) as unfinished:
                unfinished.write_text(format_json(evaluation))


def _parse_columns(text: str) -> dict[str, str | int | None]:
    """Parse KEY=COLUMN, or several joined by commas. KEY=null means there is no such column."""
    pairs = [each.partition("=") for each in re.split(r",\s*(?=\w+=)", text)]
    if not all(column for _, _, column in pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=COLUMN, such as onset=Start")
    columns = {key: int(column) if column.isdecimal() else column for key, _, column in pairs}
    return {key: None if column == "null" else column for key, column in columns.items()}

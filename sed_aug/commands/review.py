"""Cut a sample of detections into clips to listen to, and read the verdicts.

  sed-aug review PREDICTIONS -o FOLDER    cuts the clips; then delete or move the wrong ones
  sed-aug review FOLDER --done            says that you have heard those that are left
  sed-aug review FOLDER --precision 0.9   finds each class's threshold for that precision

Without an option, it counts the verdicts. FOLDER can also be predictions with marked tables.
"""

import argparse
import math
import os
import shlex
from pathlib import Path

from sed_aug.commands.main import exit_on_user_error, make_parser

_CLIPS = 50


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="FOLDER", help="predictions, or their reviews")
    add("-o", "--output", type=Path, metavar="FOLDER", help="cut clips into this new folder")
    add("-n", "--clips", type=int, help=f"the number of clips for each class; default: {_CLIPS}")
    add("--seed", type=int, help="of the sample; default: 0")
    add("--skip", nargs="+", type=Path, metavar="REVIEW", help="leave out what these have judged")
    add("--max-hertz", type=float, help="the top of the pictures; default: half the sample rate")
    add("--done", nargs="*", metavar="CLASS", help="default: the classes that you have changed")
    add("--precision", type=float, help="between 0 and 1")
    add("--recordings", type=Path, metavar="FOLDER", help="their new place, if they have moved")
    add("--no-progress", dest="progress", action="store_false", help="hide the progress bar")
    options = parser.parse_args(argv)
    for name in ("done", "precision") if options.output else ("clips", "seed", "skip", "max_hertz"):
        if getattr(options, name) is not None:
            rule = "cannot be used with" if options.output else "needs"
            parser.error(f"--{name.replace('_', '-')} {rule} -o")
    if options.paths[1:] and (options.output or options.recordings or options.done is not None):
        parser.error("-o, --done and --recordings take one folder")
    if options.recordings:
        options.recordings = Path(os.path.abspath(options.recordings))
    if options.precision is not None and not 0 < options.precision < 1:
        parser.error(f"--precision must be above 0 and below 1, got {options.precision:g}")
    with exit_on_user_error():
        print(_cut(options) if options.output else _read(options))


def _cut(options: argparse.Namespace) -> str:
    from sed_aug import arguments
    from sed_aug.data.reviews import read_review
    from sed_aug.review.cutting import cut_clips, plan_review, require_empty

    count = arguments.integer("--clips", _CLIPS if options.clips is None else options.clips, low=1)
    seed = arguments.integer("--seed", options.seed or 0, low=0)
    top = math.inf
    if options.max_hertz is not None:
        top = arguments.number("--max-hertz", options.max_hertz, low=20)
    require_empty(options.output)
    reviewed = [verdict for path in options.skip or () for verdict in read_review(path).verdicts]
    record, manifest = plan_review(options.paths[0], count, seed, reviewed, options.recordings)
    cut_clips(record, manifest.channel, options.output, top, options.progress)
    total = sum(map(len, record.confidences.values()))
    return (
        f"{len(record.clips)} of {total} detections are in {options.output}, in a folder for each "
        "class.\nDelete the wrong clips, or move them to the folder of their true class. Move "
        "those that you\ncannot judge, or do not listen to, to the folder unsure. Then run:\n"
        f"  sed-aug review {shlex.quote(str(options.output))} --done"
    )


def _read(options: argparse.Namespace) -> str:
    from sed_aug.data.review_folder import RECORD, SortedClips, read_record, write_record
    from sed_aug.data.reviews import read_rounds
    from sed_aug.review.cutting import require_recordings
    from sed_aug.review.summary import describe_thresholds, describe_verdicts

    path = options.paths[0]
    if (options.recordings or options.done is not None) and not (path / RECORD).is_file():
        raise ValueError(f"{path} is not a folder of clips, which --done and --recordings need")
    if options.recordings:
        record = read_record(path)._replace(recordings=options.recordings)
        require_recordings(record)
        write_record(record, path)
        if options.done is None and options.precision is None:
            return f"{path} now refers to the recordings in {record.recordings}"
    untouched = [] if options.done is None else SortedClips(path).mark_done(options.done)
    review = read_rounds(options.paths)
    wanted = options.precision
    text = describe_thresholds(review, wanted) if wanted else describe_verdicts(review)
    if untouched:
        text += (
            f"\nNothing was changed in {', '.join(untouched)}, so these clips stay unknown. If all "
            "clips of a class are correct, name it after --done."
        )
    return text

"""Describe the data that training would load, and list all of its problems.

  check-data my_folder                    recordings with label files, or a folder with train.tsv
  check-data my_clips                     one folder of clips for each class
  check-data labels.tsv                   one table
  check-data data=tables data.root=X      any overrides that training accepts

The exit status is 1 if training would refuse the data.
"""

import shlex
import sys
from pathlib import Path
from typing import Any

from sed_aug.commands.main import exit_on_user_error, make_parser

_NO_RUN_FOLDER = (
    *("hydra.run.dir=.", "hydra.output_subdir=null"),
    *("hydra/job_logging=none", "hydra/hydra_logging=none"),
)


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("arguments", nargs="+", metavar="PATH | KEY=VALUE")
    parser.add_argument("--all", action="store_true", help="list all problems, not 10 of each kind")
    parser.add_argument("--config-dir", "-cd", help="a folder with your own configs")
    options = parser.parse_intermixed_args(argv)

    from sed_aug.commands.hydra_app import run_app
    from sed_aug.training.overrides import quote

    with exit_on_user_error():
        root, overrides = _split_arguments(options.arguments)
    if root is not None:
        overrides.append(f"data.root={quote(str(root))}")
    flags = ["--config-dir", options.config_dir] if options.config_dir else []
    shown = sys.maxsize if options.all else 10
    run_app(lambda config, _: _check(config, shown), "train", [*flags, *overrides, *_NO_RUN_FOLDER])


def _split_arguments(arguments: list[str]) -> tuple[Path | None, list[str]]:
    """Return the path, if there is one, and the overrides, with the `data=` that fits the path."""
    from sed_aug.data.class_folders import looks_like_class_folders

    paths = [each for each in arguments if Path(each).exists() or not {"=", "~"} & set(each)]
    overrides = [each for each in arguments if each not in paths]
    if not paths:
        return None, overrides
    if len(paths) > 1:
        raise ValueError(f"give one folder or table, not {' and '.join(paths[:2])}")
    if not (root := Path(paths[0])).exists():
        raise FileNotFoundError(f"there is no label file or folder {root}")
    if not any(each.startswith(("data=", "experiment=")) for each in overrides):
        markers = {"tables": root / "train.tsv", "scenes": root / "backgrounds/train"}
        source = next((name for name, path in markers.items() if path.exists()), "folder")
        if source == "folder" and looks_like_class_folders(root):
            source = "class_folders"
        print(f"Checking data={source} data.root={shlex.quote(str(root))}\n")
        overrides.insert(0, f"data={source}")
    return root, overrides


def _check(config: Any, shown: int) -> None:
    from sed_aug.data.checks import describe_corpus, describe_problems
    from sed_aug.training.auto_settings import describe_derived
    from sed_aug.training.data_check import check_data

    corpus, files, problems, settings = check_data(config)
    paragraphs = (
        *describe_corpus(corpus, files),
        *describe_derived(settings),
        *describe_problems(problems, shown),
    )
    print(*paragraphs, sep="\n\n", end="\n\n", flush=True)
    if count := problems.error_count:
        errors = "1 error" if count == 1 else f"{count} errors"
        sys.exit(f"Error: training would refuse this data, because of {errors}")
    print("Training would accept this data.")

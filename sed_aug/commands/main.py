"""Augmentation for sound event detection: train a detector, use it, and compare chains."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, metadata, util
from types import ModuleType

from sed_aug.commands.errors import reported
from sed_aug.configured import unknown_name

PROGRAM = "sed-aug"
COMMANDS = ["train", "predict", "evaluate", "check-data", "preview", "compare", "bokeh"]


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    if not argv or argv[0].startswith("-"):
        parser = _parser()
        parser.parse_args(argv)  # answers --help and --version
        parser.exit(2, parser.format_help())
    name, *arguments = argv
    with reported():
        if name not in COMMANDS:
            raise ValueError(unknown_name(PROGRAM, name, COMMANDS))
    with _as_program(name, arguments):
        _module(name).main(arguments)


def _module(name: str) -> ModuleType:
    return import_module(f"sed_aug.commands.{name.replace('-', '_')}")


def _parser() -> argparse.ArgumentParser:
    summaries = {name: (_module(name).__doc__ or "").partition("\n")[0] for name in COMMANDS}
    listed = "\n".join(f"  {name:<12}{summary}" for name, summary in summaries.items())
    parser = argparse.ArgumentParser(
        PROGRAM,
        usage="%(prog)s COMMAND [ARGUMENTS]",
        description=f"{__doc__}\n\ncommands:\n{listed}",
        epilog="%(prog)s COMMAND --help lists a command's arguments.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--version", action="version", version=f"{PROGRAM} {metadata.version('sed_aug')}"
    )
    return parser


@contextmanager
def _as_program(name: str, arguments: list[str]) -> Iterator[None]:
    """Makes the process look as if the command were a program of its own.

    Usage lines take their name from sys.argv[0]. Lightning starts DDP's other ranks as
    `python -m MAIN *sys.argv[1:]`, where Hydra allows no command's name, so MAIN must imply it.
    """
    program = sys.modules["__main__"]
    before = sys.argv, program.__spec__
    sys.argv = [f"{PROGRAM} {name}", *arguments]
    if name == "train":
        program.__spec__ = util.find_spec("sed_aug.commands.other_rank")
    try:
        yield
    finally:
        sys.argv, program.__spec__ = before

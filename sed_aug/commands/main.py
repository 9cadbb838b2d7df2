"""Augmentation for sound event detection: train a detector, use it, and compare chains."""

import argparse
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, metadata, util
from types import ModuleType

from sed_aug.configured import unknown_name

PROGRAM = "sed-aug"
COMMANDS = [
    *("train", "tune", "predict", "review", "evaluate", "export"),
    *("check-data", "preview", "compare", "bokeh"),
]


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    if not argv or argv[0].startswith("-"):
        parser = _make_main_parser()
        parser.parse_args(argv)  # answers --help and --version
        parser.exit(2, parser.format_help())
    name, *arguments = argv
    with exit_on_user_error():
        if name not in COMMANDS:
            raise ValueError(unknown_name(PROGRAM, name, COMMANDS))
    with _as_program(name, arguments):
        _import_command(name).main(arguments)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a command's parser, whose help keeps the line breaks of `description`."""
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """End the program with a message and no traceback if the user's input is wrong."""
    try:
        with plain_warnings():
            yield
    except (ValueError, OSError, ImportError) as error:
        if wants_traceback():
            raise
        sys.exit(f"Error: {error}")


def wants_traceback() -> bool:
    return os.environ.get("HYDRA_FULL_ERROR") == "1"


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Print warnings without the line of source code, which does not help a command's user."""
    original = warnings.formatwarning
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        yield
    finally:
        warnings.formatwarning = original


def _import_command(name: str) -> ModuleType:
    return import_module(f"sed_aug.commands.{name.replace('-', '_')}")


def _make_main_parser() -> argparse.ArgumentParser:
    summaries = {
        name: (_import_command(name).__doc__ or "").partition("\n")[0] for name in COMMANDS
    }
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
    """Make the process look as if the command were a program of its own.

    Usage lines take their name from sys.argv[0]. Lightning starts the other ranks of DDP with
    `python -m MAIN *sys.argv[1:]`. Hydra would not accept the name of the command among those
    arguments, so MAIN must be the command's own module.
    """
    program = sys.modules["__main__"]
    before = sys.argv, program.__spec__
    sys.argv = [f"{PROGRAM} {name}", *arguments]
    if name == "train":
        program.__spec__ = util.find_spec("sed_aug.commands.train")
    try:
        yield
    finally:
        sys.argv, program.__spec__ = before

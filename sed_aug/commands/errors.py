"""How commands answer a user's mistakes."""

import argparse
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


def parser_for(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Prints warnings without the line of source that a command's user has no use for."""
    before = warnings.formatwarning
    vars(warnings)["formatwarning"] = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        yield
    finally:
        warnings.formatwarning = before


@contextmanager
def reported() -> Iterator[None]:
    """Ends the program with the message of a fault in its input, and no traceback."""
    try:
        with plain_warnings():
            yield
    except (ValueError, OSError, ImportError) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        sys.exit(f"Error: {error}")

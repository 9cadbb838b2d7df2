"""How commands answer a user's mistakes."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def parser_for(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


@contextmanager
def reported() -> Iterator[None]:
    """Ends the program with the message of a fault in its input, and no traceback."""
    try:
        yield
    except (ValueError, OSError, ImportError) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        sys.exit("\n".join([f"Error: {error}", *getattr(error, "__notes__", ())]))

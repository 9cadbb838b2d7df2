"""The Callback class of `pytorch_lightning`, the copy of `lightning.pytorch` that it installs.

That package's Trainer and LightningCLI know a callback by their own class, so ours have both.
"""

from contextlib import suppress
from typing import TYPE_CHECKING


class StandaloneCallback:
    """Where that package has been removed, and for type checkers, to which the hooks clash."""


if not TYPE_CHECKING:
    with suppress(ImportError):
        from pytorch_lightning import Callback as StandaloneCallback  # noqa: F401

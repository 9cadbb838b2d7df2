"""A DataModule for the Trainers of `lightning` and of `pytorch_lightning`.

Each knows a DataModule by its own class, and the two packages may have different versions.
"""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from lightning.pytorch import LightningDataModule, Trainer


class _StandaloneDataModule:
    """Where `pytorch_lightning` has been removed, and for type checkers."""


if not TYPE_CHECKING:
    with suppress(ImportError):
        from pytorch_lightning import LightningDataModule as _StandaloneDataModule


def _default_hook(name: str) -> Any:
    """The hook as the Trainer's own package defines it.

    The other package's would count as overridden, and so hide that of the user's LightningModule.
    """

    def bound(self: "DataModule") -> Any:
        is_standalone = self.trainer is not None and not isinstance(self.trainer, Trainer)
        base = _StandaloneDataModule if is_standalone else LightningDataModule
        return getattr(base, name).__get__(self)

    return property(bound)


class DataModule(LightningDataModule, _StandaloneDataModule):
    on_before_batch_transfer = _default_hook("on_before_batch_transfer")
    transfer_batch_to_device = _default_hook("transfer_batch_to_device")

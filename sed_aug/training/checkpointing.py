"""Keeping the best model, and the last one to resume from."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import Tensor

from sed_aug.storage import replacing


class BestCheckpoint(ModelCheckpoint):
    """Keeps `best.ckpt`: the highest `monitor` and, of equal ones, the latest.

    Scores tie at 0 or 1 on small validation sets, where the first would be an untrained model.
    """

    def __init__(self, folder: Path, monitor: str) -> None:
        super().__init__(folder, "best", monitor, mode="max", enable_version_counter=False)

    def check_monitor_top_k(self, trainer: Trainer, current: Tensor | None = None) -> bool:
        best = self.best_model_score
        ties = current is not None and best is not None and float(current) == float(best)
        return super().check_monitor_top_k(trainer, current) or ties


class LastCheckpoint(ModelCheckpoint):
    """Keeps `last.ckpt`, from the end of every epoch."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "last", save_on_train_epoch_end=True, enable_version_counter=False)


class WholeCheckpoints(TorchCheckpointIO):
    """Lightning moves its file from the system's temporary folder, which a kill can interrupt."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        with replacing(Path(path)) as partial:
            torch.save(checkpoint, partial)

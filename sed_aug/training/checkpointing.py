"""Keeping the best model."""

from pathlib import Path

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import Tensor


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

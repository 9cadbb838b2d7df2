"""What lets a run go on as if it had never stopped."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.loggers import CSVLogger


class SeedEachBatch(Callback):
    """Makes dropout depend on the seed, the rank and the batch's place, and not on the past."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.manual_seed(self.seed)  # which the augmentation takes up, in a spawned rank too

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        moment = trainer.global_rank, trainer.current_epoch, batch_idx
        [seed] = np.random.SeedSequence(self.seed, spawn_key=moment).generate_state(1)
        torch.manual_seed(int(seed))


class TimeOfThisJob(Timer):
    """Stops at the end of an epoch, and does not count the time of the jobs before this one."""

    def __init__(self, duration: Any) -> None:
        super().__init__(duration, "epoch", verbose=False)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass


class KeepEarlierLog(Callback):
    """Writes the finished epochs' rows again, since a CSVLogger starts by deleting its file."""

    def __init__(self, logger: CSVLogger) -> None:
        path = Path(logger.log_dir, "metrics.csv")
        self.rows = list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        rows, self.rows = self.rows, []
        if trainer.logger is None:
            return
        for row in rows:
            values: dict[str, Any] = {name: value for name, value in row.items() if value}
            if "step" in values and int(values["step"]) < checkpoint["global_step"]:
                trainer.logger.log_metrics(values, int(values["step"]))
        trainer.logger.save()

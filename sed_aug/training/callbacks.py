"""The Lightning callbacks of a run, which write its checkpoints and let it resume exactly."""

import csv
import gc
import io
import os
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import torch.distributed
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, Timer
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher
from torch import Tensor

from sed_aug.models.checkpoint import RECORD_KEY, load_checkpoint
from sed_aug.storage import atomic_write
from sed_aug.training.detector import Detector

# Lightning stores the state of a callback under the name of its class. So `BestCheckpoint` and
# `LastCheckpoint` must keep their names, or a resumed run would forget its best score.


class _MovableCheckpoint(ModelCheckpoint):
    """Remembers the best score of a run whose folder has been moved or copied."""

    def file_exists(self, filepath: str | Path, trainer: Trainer) -> bool:
        return False  # otherwise Lightning would write best-v1.ckpt beside best.ckpt

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        def move(path: str) -> str:
            return path and os.path.join(str(self.dirpath), os.path.basename(path))

        paths = {key: move(state_dict[key]) for key in ("best_model_path", "kth_best_model_path")}
        models = {move(path): score for path, score in state_dict["best_k_models"].items()}
        super().load_state_dict(
            state_dict | paths | {"dirpath": self.dirpath, "best_k_models": models}
        )


class BestCheckpoint(_MovableCheckpoint):
    """Keeps `best.ckpt`: the model with the highest `monitor`, and the latest one if they tie.

    On small validation sets, scores tie at 0 or 1, and the first model would be untrained.
    """

    def __init__(self, folder: Path, monitor: str) -> None:
        super().__init__(str(folder), "best", monitor, mode="max")

    def check_monitor_top_k(self, trainer: Trainer, current: Tensor | None = None) -> bool:
        best = self.best_model_score
        is_tie = current is not None and best is not None and float(current) == float(best)
        return super().check_monitor_top_k(trainer, current) or is_tie


class LastCheckpoint(_MovableCheckpoint):
    """Keeps `last.ckpt`, from the end of the last complete epoch."""

    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder), "last", save_on_train_epoch_end=True)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning ends an epoch early for max_time or max_steps, and would resume with the next.
        if trainer.fit_loop.epoch_loop.batch_idx + 1 >= trainer.num_training_batches:
            super().on_train_epoch_end(trainer, pl_module)


class SaveProvenance(Callback):
    """Adds to each checkpoint the record of the recordings that trained it."""

    def __init__(self, record: dict[str, Any]) -> None:
        self.record = record

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[RECORD_KEY] = self.record


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes a checkpoint completely or not at all, and loads it without running any code.

    Lightning copies its file from the system's temporary folder, which a kill can interrupt.
    """

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        torch.save(checkpoint, buffer := io.BytesIO())  # torch's own writer hides a full disk
        with atomic_write(Path(path)) as temporary:
            temporary.write_bytes(buffer.getbuffer())

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return load_checkpoint(Path(path))


class SeedEachBatch(Callback):
    """Makes dropout depend only on the seed, the rank, the epoch and the index of the batch."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.manual_seed(self.seed)  # the augmentation reads this seed, in a spawned rank too

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        position = trainer.global_rank, trainer.current_epoch, batch_idx
        [seed] = np.random.SeedSequence(self.seed, spawn_key=position).generate_state(1)
        torch.manual_seed(int(seed))


class JobTimer(Timer):
    """Stops at the end of an epoch, and does not count the time of the run's earlier jobs."""

    def __init__(self, duration: Any) -> None:
        super().__init__(duration, "epoch", verbose=False)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass


class StayStopped(Callback):
    """Keeps a run that has stopped early from training for one more epoch when it is resumed."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        stoppers = trainer.early_stopping_callbacks
        if any(each.wait_count >= max(each.patience, 1) for each in stoppers):
            trainer.should_stop = True


class KeepEarlierLog(Callback):
    """Logs the rows of the finished epochs again, because a CSVLogger first deletes its file."""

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


class DrawResults(Callback):
    """Draws the test results. Under ddp_spawn, only a callback runs where the scores are."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            cast(Detector, pl_module).scorer.draw(self.folder)


class LeaveProcessGroup(Callback):
    """Closes the process group of a distributed run after the last stage of each rank.

    If that is left to the exit of the interpreter, gloo's threads sometimes abort the process.
    """

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        is_last = stage == "test" or isinstance(trainer.strategy.launcher, _MultiProcessingLauncher)
        if is_last and torch.distributed.is_available() and torch.distributed.is_initialized():
            gc.collect()  # the DDP wrapper holds the group
            trainer.strategy.barrier()
            torch.distributed.destroy_process_group()

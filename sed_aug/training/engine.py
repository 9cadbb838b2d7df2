"""Lightning's Trainer, as the recipe sets it up."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lightning
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.strategies.launchers import _SubprocessScriptLauncher

from sed_aug import arguments
from sed_aug.training.checkpointing import WholeCheckpoints
from sed_aug.training.launch import is_later_rank, is_sweep
from sed_aug.training.progress import EpochProgressBar
from sed_aug.training.ranks import LeaveProcessGroup
from sed_aug.training.resuming import KeepEarlierLog

# Advice that does not apply: clips are counted once, and a folder may be used again.
_NEEDLESS_WARNINGS = "many workers", "DistributedSampler", "exists and is not empty", "LeafSpec"
_SPELLING_IN_LIGHTNING_1: dict[str, dict[str, Any]] = {
    "precision": {"64-true": 64, "32-true": 32, "16-mixed": 16, "bf16-mixed": "bf16"},
    "strategy": {"auto": None},
}
_SLURM_CHECKPOINTS = "hpc_ckpt_*"


class _Trainer(Trainer):
    """Leaves resuming to `resume=true`, which checks the settings and goes on from a whole epoch.

    Under SLURM, Lightning saves a checkpoint of its own before a job is requeued, and loads any
    such file in `default_root_dir` without being asked.
    """

    def save_checkpoint(self, filepath: str | Path, *args: Any, **kwargs: Any) -> None:
        if not Path(filepath).match(_SLURM_CHECKPOINTS):
            super().save_checkpoint(filepath, *args, **kwargs)


def trainer_for(settings: dict[str, Any], folder: Path, callbacks: list[Callback]) -> Trainer:
    epochs = arguments.integer("trainer.max_epochs", settings["max_epochs"], low=0)
    every = settings.get("check_val_every_n_epoch") or 1
    if epochs % arguments.integer("trainer.check_val_every_n_epoch", every, low=1):
        raise ValueError(
            f"trainer.max_epochs={epochs} is no multiple of check_val_every_n_epoch={every}, "
            "so the last epochs could not reach the checkpoint: add "
            "trainer.check_val_every_n_epoch=1"
        )
    for name in "limit_val_batches", "limit_test_batches":
        arguments.positive(f"trainer.{name}", settings.get(name, 1))
    logger = CSVLogger(folder, name="logs", version="")
    callbacks = [*callbacks, KeepEarlierLog(logger), LeaveProcessGroup()]
    if settings.get("enable_progress_bar", True):
        callbacks.append(EpochProgressBar())
    defaults: dict[str, Any] = {
        "default_root_dir": logger.log_dir,  # `folder` may hold SLURM checkpoints
        "logger": logger,
        "plugins": [WholeCheckpoints()],
    }
    options = defaults | _as_lightning_spells(settings)
    options["enable_progress_bar"] = False  # The bar is a callback of our own.
    trainer = _Trainer(**options, callbacks=callbacks)
    if found := sorted(Path(trainer.default_root_dir).glob(_SLURM_CHECKPOINTS)):
        raise ValueError(
            f"under SLURM, Lightning would resume from {found[-1]} without checking it: move "
            "that file, or leave out trainer.default_root_dir"
        )
    if is_sweep() and isinstance(trainer.strategy.launcher, _SubprocessScriptLauncher):
        raise ValueError(
            "DDP starts its ranks by running the command again, which would repeat the whole "
            "sweep: use trainer.strategy=ddp_spawn with --multirun"
        )
    if is_later_rank() and trainer.strategy.launcher is None:
        raise ValueError(
            "this process was started as one of several ranks, but the trainer has one device: "
            "set trainer.devices and trainer.num_nodes to what the launcher was given"
        )
    return trainer


def _as_lightning_spells(settings: dict[str, Any]) -> dict[str, Any]:
    if not lightning.__version__.startswith("1."):
        return settings
    return settings | {
        name: spellings[settings[name]]
        for name, spellings in _SPELLING_IN_LIGHTNING_1.items()
        if isinstance(settings.get(name), str) and settings[name] in spellings
    }


@contextmanager
def without_needless_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        for message in _NEEDLESS_WARNINGS:
            warnings.filterwarnings("ignore", f".*{message}")
        yield


def drop_notices() -> None:
    """Lightning's warnings stay, once each."""
    for name in "lightning", "lightning.pytorch", "lightning.fabric", "pytorch_lightning":
        logger = logging.getLogger(name)
        logger.setLevel(logging.WARNING)
        logger.handlers.clear()
        logger.propagate = True

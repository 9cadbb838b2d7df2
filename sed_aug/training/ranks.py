"""Ending the ranks of a distributed run in order."""

import gc

import torch.distributed
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher


class LeaveProcessGroup(Callback):
    """Closes the process group in a rank's last stage.

    Left to the interpreter's exit, gloo's threads now and then abort the process.
    """

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        is_last = stage == "test" or isinstance(trainer.strategy.launcher, _MultiProcessingLauncher)
        if is_last and torch.distributed.is_available() and torch.distributed.is_initialized():
            gc.collect()  # the DDP wrapper holds the group
            trainer.strategy.barrier()
            torch.distributed.destroy_process_group()

"""A progress bar for the whole fit, since an epoch on small data lasts seconds."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from tqdm.auto import tqdm


class EpochProgressBar(Callback):
    """Counts optimiser steps over all epochs, so that the time left is that of the run."""

    def __init__(self) -> None:
        self._bar: tqdm | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar = tqdm(
            total=trainer.estimated_stepping_batches,
            initial=trainer.global_step,
            unit="step",
            mininterval=0.5,
            smoothing=0,
            dynamic_ncols=True,
            disable=not trainer.is_global_zero,
        )

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self._bar is not None:
            scores = {name: f"{value:.3f}" for name, value in trainer.progress_bar_metrics.items()}
            self._bar.set_description(f"Epoch {trainer.current_epoch + 1}", refresh=False)
            self._bar.set_postfix(scores, refresh=False)
            self._bar.update(trainer.global_step - self._bar.n)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

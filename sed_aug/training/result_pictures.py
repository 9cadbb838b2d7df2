"""The pictures with which a run ends."""

from pathlib import Path

from lightning.pytorch import Callback, LightningModule, Trainer

from sed_aug import pictures


class ResultPictures(Callback):
    """Draws the test split, in the process that holds a `Detector`'s scores."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            scorer = vars(pl_module)["scorer"]
            split = scorer.scores, scorer.truth, scorer.classes
            pictures.psd_roc_figure(*split).savefig(self.folder / "psd_roc.png")
            figure = pictures.detections_figure(*split, scorer.threshold)
            figure.savefig(self.folder / "detections.png")

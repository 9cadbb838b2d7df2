"""SEDDataModule under the Trainers of both Lightning packages, and in half precision."""

import lightning.pytorch
import pytest
import pytorch_lightning
import torch

from sed_aug import Batch, LogMel
from sed_aug.data import SEDDataModule, synthetic_scenes

needs_true_half = pytest.mark.skipif(
    not hasattr(lightning.pytorch.plugins, "HalfPrecision"), reason="this Lightning has none"
)


def first_batches(package, precision=32, front_end=None, **options):
    """The module, which holds the batches of its first training and validation steps."""
    corpus = synthetic_scenes(scenes={"train": 2, "val": 2}, duration=1.0)
    data = SEDDataModule(corpus, front_end, seed=0, **options)

    class Module(package.LightningModule):
        def transfer_batch_to_device(self, batch, device, dataloader_idx):
            return batch | {"moved_by": "module"}

        def training_step(self, batch, batch_idx):
            if "waveform" in batch:
                waveforms = Batch(waveform=batch["waveform"], lengths=batch["lengths"])
                batch = batch | {"features": data.extractor.extract(waveforms).features}
            self.train_batch = batch

        def validation_step(self, batch, batch_idx):
            self.val_batch = batch

        def configure_optimizers(self):
            return torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = package.Trainer(accelerator="cpu", max_epochs=1, precision=precision, **quiet)
    trainer.fit(module := Module(), data)
    return module


@pytest.mark.parametrize("package", [lightning.pytorch, pytorch_lightning])
def test_both_trainers_take_it_and_keep_the_modules_own_transfer(package):
    module = first_batches(package, features_on="device")
    for batch in module.train_batch, module.val_batch:
        assert batch["features"].shape == (2, 128, 64)
        assert batch["moved_by"] == "module"


@needs_true_half
@pytest.mark.parametrize(("precision", "dtype"), [("bf16-true", "bfloat16"), ("16-true", "half")])
@pytest.mark.parametrize("options", [{"features_on": "device"}, {"train_waveforms": True}])
def test_true_half_precision_rounds_the_features_and_not_the_samples(precision, dtype, options):
    exact = first_batches(lightning.pytorch, **options)
    half = first_batches(lightning.pytorch, precision, **options)
    for name in "train_batch", "val_batch":
        expected = getattr(exact, name)["features"].to(getattr(torch, dtype))
        torch.testing.assert_close(getattr(half, name)["features"], expected, atol=0, rtol=0)


@needs_true_half
def test_float16_refuses_linear_features():
    with pytest.raises(ValueError, match="16-true rounds features to float16"):
        first_batches(lightning.pytorch, "16-true", LogMel(compression=None))

"""A real Trainer around a module that records what its steps receive."""

import torch
from lightning.pytorch import LightningModule, Trainer
from torch.utils.data import DataLoader


class Recorder(LightningModule):
    def __init__(self, fail_at=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.fail_at = fail_at
        self.seen = {"train": [], "val": [], "test": [], "predict": []}

    def training_step(self, batch, batch_idx):
        if self.global_step == self.fail_at:
            raise RuntimeError("planned failure")
        self.seen["train"].append(batch)
        return self.weight.square()

    def validation_step(self, batch, batch_idx):
        self.seen["val"].append(batch)

    def test_step(self, batch, batch_idx):
        self.seen["test"].append(batch)

    def predict_step(self, batch, batch_idx):
        self.seen["predict"].append(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def unchanged(batch):
    return batch


def loader(batch, count=3):
    """Yields the very same object each time, as a dataset that caches its batches does."""
    return DataLoader([batch] * count, batch_size=None, collate_fn=unchanged)


def trainer(callbacks, kind=Trainer, **options):
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    defaults = {"max_epochs": 1, "accelerator": "cpu", "num_sanity_val_steps": 0, **quiet}
    return kind(callbacks=callbacks, **defaults | options)


def received(callbacks, batch, count=3, seed=0, ckpt_path=None, **options):
    torch.manual_seed(seed)
    module = Recorder()
    trainer(callbacks, **options).fit(module, loader(batch, count), ckpt_path=ckpt_path)
    return module.seen["train"]


def ramps(clips=4):
    """Features and labels at a quarter of their rate, which both count label frames."""
    strong = torch.arange(16.0).repeat(clips, 1, 1) / 16
    return strong.repeat_interleave(4, -1).repeat(1, 8, 1), strong


def assert_shifted_together(features, strong):
    assert torch.equal(features[:, :1, ::4], strong)
    assert not torch.equal(strong.float().cpu(), ramps(len(strong))[1])

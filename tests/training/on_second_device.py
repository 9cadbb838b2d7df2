"""The checks that test_second_device.py runs, in a process that has the simulated device."""

import csv

import pytest
import torch

from sed_aug import Bokeh, ops
from sed_aug.inference import Predictor
from sed_aug.training import run
from sed_aug.training.engine import trainer_for
from tests.augment.batches import MAKERS, assert_same, random_batch, rng, suited
from tests.training.running import SEMI_SUPERVISED, TINY, two_tones
from tests.training.simulated_device import DEVICE, REFUSE_CHANNELS_LAST, Strategy, operations_run


def test_the_device_has_the_limits_of_mps():
    ones = torch.ones(2, 3, 4, 4, device=DEVICE)
    with pytest.raises(TypeError, match="float64"):
        ones.double()
    with pytest.raises(RuntimeError, match="both the device and the CPU"):
        ones + torch.ones(4)
    with pytest.raises(RuntimeError, match="non-blocking"):
        torch.ones(2).to(DEVICE, non_blocking=True)
    with pytest.raises(RuntimeError, match="contiguous"):
        torch.nn.AvgPool2d(2)(ones.contiguous(memory_format=torch.channels_last))


def losses(folder):
    rows = csv.DictReader((folder / "logs/metrics.csv").read_text().splitlines())
    return [float(row["train/loss"]) for row in rows if row["train/loss"]]


@pytest.mark.parametrize(
    "case",
    [
        ["aug=recommended", "model=dcase"],
        ["aug=mixup+filtaug", "data.features_on=device", "features=clip_standard"],
        ["aug=wave_mixup+speed+shift", "features=pcen"],
        ["aug=shift+filtaug", *SEMI_SUPERVISED],
    ],
    ids=["gated model", "features on the device", "waveform chain", "mean teacher"],
)
def test_the_recipe_trains_as_on_the_cpu(train, tmp_path, monkeypatch, case):
    data = [] if "experiment=mean_teacher" in case else [*two_tones(tmp_path), TINY[-1]]
    overrides = [*data, *case, "model.dropout=0", "model.conv_dropout=0"]
    train(*overrides, "trainer.accelerator=cpu", "hydra.run.dir=cpu")
    operations_run.clear()
    monkeypatch.setattr(
        run,
        "trainer_for",
        lambda settings, *others: trainer_for(settings | {"strategy": Strategy()}, *others),
    )
    train(*overrides, "trainer.accelerator=auto", "hydra.run.dir=device")
    assert operations_run & REFUSE_CHANNELS_LAST
    assert losses(tmp_path / "device") == pytest.approx(losses(tmp_path / "cpu"), rel=0.01)

    audio = 0.1 * torch.randn(20000, generator=torch.Generator().manual_seed(0))
    scores = [Predictor("device", device=each).scores(audio).scores for each in (DEVICE, "cpu")]
    torch.testing.assert_close(*scores, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", MAKERS)
def test_every_augmentation_gives_the_result_of_the_cpu(name):
    aug = MAKERS[name]()
    for seed in range(4):
        batch = random_batch(seed, 3, torch.float32)
        batch = batch.map_tensors(lambda each: each.float() if each.is_floating_point() else each)
        batch = suited(batch, aug)
        moved = batch.to(DEVICE)
        if seed % 2:
            moved = moved.replace(lengths=batch.lengths)  # which may stay on the CPU
        assert_same(aug(moved, rng(seed)).to("cpu"), aug(batch, rng(seed)), atol=1e-2, rtol=1e-3)


def test_istft_and_bokeh_need_no_float64():
    signal = torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    on_device = signal.to(DEVICE)
    restored = ops.istft(ops.stft(on_device, 8, 2, 8), 8, 2, 8, length=16)
    torch.testing.assert_close(restored.cpu(), signal)
    blurred = Bokeh(radius=3)(on_device, on_device[:, 0]).cpu()
    assert (blurred - Bokeh(radius=3)(signal, signal[:, 0])).abs().median() < 1e-5

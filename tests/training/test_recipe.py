"""The recipe, run as a user runs it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("hydra")

from sed_aug.configured import config_names
from tests.data.files import write_table, write_tone

RECIPE = Path(__file__).parents[2] / "recipes/train_sed.py"
TINY = ["data.scenes={train:8,val:5,test:5}", "data.duration=1.0", "trainer.max_epochs=2"]
METRICS = ["psds1", "psds2", "event_f1", "segment_f1"]


def run(folder, *arguments, succeeds=True):
    environment = {k: v for k, v in os.environ.items() if k != "HYDRA_FULL_ERROR"}
    command = [sys.executable, RECIPE, *arguments]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    output = result.stdout + result.stderr
    assert (result.returncode == 0) == succeeds, output
    assert "Traceback" not in output
    return output


def checkpoint(folder):
    return torch.load(folder / "best.ckpt", weights_only=True)


def test_a_run_learns_and_fills_its_folder(tmp_path):
    rows = []
    for clip in range(12):
        label, hertz = [("low", 500), ("high", 2500)][clip % 2]
        seconds, margin = 0.6 + clip / 20, 0.3 + clip / 30
        write_tone(tmp_path / f"audio/{clip}.wav", seconds, 22050, hertz, margin=margin)
        rows.append((f"{clip}.wav", margin, margin + seconds, label))
    for split, part in {
        "train": rows[::3] + rows[2::3],
        "val": rows[1:5:3],
        "test": rows[7::3],
    }.items():
        write_table(tmp_path / f"{split}.tsv", *part)
    options = "data=tables", "data.root=.", "data.batch_size=4", "trainer.max_epochs=25"
    output = run(tmp_path, "aug=mixup+filtaug", *options, "hydra.run.dir=run")

    results = json.loads((tmp_path / "run/metrics.json").read_text())
    assert results["version"] == 1
    assert min(results[name] for name in METRICS if name != "event_f1") > 0.7
    assert "aug=mixup+filtaug" in output
    assert "100%" in output
    assert f"{results['psds1']:.3f}" in (tmp_path / "run/train_sed.log").read_text()
    assert "sed_aug.Mixup" in (tmp_path / "run/config.yaml").read_text()
    assert "val/psds1" in (tmp_path / "run/logs/metrics.csv").read_text()
    stored = checkpoint(tmp_path / "run")["sed_aug"]
    assert (stored["version"], stored["classes"]) == (1, ["high", "low"])


def test_a_sweep_repeats_under_one_seed_and_differs_by_chain(tmp_path):
    run(
        tmp_path,
        "--multirun",
        "aug=none,shift+mixup,none+shift+mixup",
        "aug.mixup.alpha=0.4",
        *TINY,
        "hydra.sweep.dir=.",
    )
    plain, first, again = (
        checkpoint(tmp_path / job)["state_dict"]["network.frame_head.weight"] for job in "012"
    )
    assert torch.equal(first, again)
    chains = [checkpoint(tmp_path / job)["sed_aug"]["settings"]["aug"] for job in "01"]
    assert (chains[0], chains[1]["mixup"]["alpha"]) == ({}, 0.4)
    assert not torch.equal(first, plain)


def test_every_chain_file_trains_with_the_front_end_between_its_steps(tmp_path):
    write_tone(tmp_path / "sounds/tone.wav", 0.01)
    first = [
        "speed",
        "background",
        "reverb",
        "wave_gain",
        "wave_shift",
        "wave_mixup",
        "pretrained_sed",
    ]
    chain = "+".join(dict.fromkeys([*first, *config_names("aug")]))
    folders = "aug.background.folder=sounds", "aug.reverb.folder=sounds"
    run(tmp_path, f"aug={chain}", *folders, "features=clip_minmax", *TINY, "hydra.run.dir=.")
    assert all(weights.isfinite().all() for weights in checkpoint(tmp_path)["state_dict"].values())


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_two_ranks_share_one_folder(tmp_path, strategy):
    ranks = "trainer.devices=2", f"trainer.strategy={strategy}", "trainer.accelerator=cpu"
    output = run(tmp_path, "aug=shift+mixup", *TINY, *ranks, "data.features_on=device")
    [folder] = tmp_path.glob("outputs/*/*")
    assert set(METRICS) <= set(json.loads((folder / "metrics.json").read_text()))
    assert "train/loss" in (folder / "logs/metrics.csv").read_text()
    assert output.count("PSDS1") == 1


def test_help_lists_the_names(tmp_path):
    assert f"aug: {', '.join(config_names('aug'))}" in run(tmp_path, "--help")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["aug=mixpu"], "aug has no 'mixpu'. Did you mean 'mixup'?"),
        (["--multirun", "aug=none,mixup+FiltAugment"], "Did you mean 'filtaug'?"),
        (["experiment=ofice"], "Did you mean 'office'?"),
        (["+epochs=3"], "no use for epochs"),
        (["aug=filtaug+speed"], "steps on the waveform go before the front end"),
        (["trainer.check_val_every_n_epoch=7"], "no multiple of"),
        ([*TINY, "+trainer.limit_train_batches=0.1"], "limit_train_batches"),
        (["experiment=office"], "data.root has no value"),
        (["experiment=birdsong", "data.root=nowhere"], "nowhere/train.tsv"),
        (["aug=mixup", "aug.mixup.alpha=-1"], "alpha must be above 0, got -1\n(in aug.mixup)"),
        (["--multirun", "trainer.devices=2", "trainer.accelerator=cpu"], "ddp_spawn"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(tmp_path, arguments, message):
    assert message in run(tmp_path, *arguments, succeeds=False)
    assert not list(tmp_path.rglob("*.ckpt"))

"""Lightning's own SLURM checkpoints must not bypass the recipe's rules for resuming."""

import shutil

import pytest
import torch

from sed_aug.training.detector import Detector
from tests.training.running import TINY, checkpoint


@pytest.fixture
def job(train, monkeypatch):
    """Trains as the only task of a SLURM job."""
    variables = {"NTASKS": "1", "PROCID": "0", "LOCALID": "0", "NODEID": "0", "JOB_NAME": "sed"}
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    return lambda *overrides: train(*TINY, *overrides)


def test_a_new_run_ignores_a_slurm_checkpoint_in_its_folder(job, tmp_path):
    job("seed=1", "hydra.run.dir=other")
    job("hydra.run.dir=clean")
    (tmp_path / "used").mkdir()
    shutil.copy(tmp_path / "other/last.ckpt", tmp_path / "used/hpc_ckpt_1.ckpt")
    job("hydra.run.dir=used")
    weights = (checkpoint(tmp_path / name, "last")["state_dict"] for name in ("used", "clean"))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_a_requeued_job_writes_none(job, tmp_path, monkeypatch):
    def save_as_before_a_requeue(module, batch, batch_idx):
        trainer = module.trainer
        path = trainer._checkpoint_connector.hpc_save_path(trainer.default_root_dir)
        trainer.save_checkpoint(path)

    monkeypatch.setattr(Detector, "on_train_batch_start", save_as_before_a_requeue)
    job("hydra.run.dir=run")
    assert {path.name for path in tmp_path.rglob("*.ckpt")} == {"best.ckpt", "last.ckpt"}


def test_one_in_a_root_folder_of_the_users_choice_is_refused(job, tmp_path):
    (tmp_path / "hpc_ckpt_3.ckpt").touch()
    with pytest.raises(SystemExit, match=r"would resume from .*hpc_ckpt_3"):
        job("+trainer.default_root_dir=.", "hydra.run.dir=run")

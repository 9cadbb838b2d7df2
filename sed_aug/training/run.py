"""One training run, from a composed config to its folder of results."""

import copy
import json
import logging
import warnings
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from hydra.core.hydra_config import HydraConfig
from hydra.errors import InstantiationException
from hydra.types import RunMode
from hydra.utils import instantiate
from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.strategies.launchers import _SubprocessScriptLauncher
from omegaconf import DictConfig, OmegaConf

from sed_aug import arguments
from sed_aug.augment import Compose
from sed_aug.augment.compose import around_front_end
from sed_aug.batch import Batch
from sed_aug.callbacks import AugmentCallback
from sed_aug.data import SEDDataModule
from sed_aug.data.corpus import SPLITS
from sed_aug.training.checkpointing import BestCheckpoint
from sed_aug.training.detector import Detector
from sed_aug.training.progress import EpochProgressBar
from sed_aug.training.ranks import LeaveProcessGroup
from sed_aug.training.scoring import Scorer

RESULTS_VERSION = 1
METRIC_TITLES = {
    "psds1": "PSDS1",
    "psds2": "PSDS2",
    "event_f1": "event F1",
    "segment_f1": "segment F1",
}
_SECTIONS = ("aug", "features", "data", "model", "trainer", "optim", "scoring", "monitor", "seed")
_LOADER_KEYS = ("keep_gaps", "batch_size", "num_workers", "features_on", "keep_in_memory")

log = logging.getLogger("sed_aug")


class Run:
    """Building one checks all settings and data; `train_and_test` does the work."""

    def __init__(self, config: DictConfig) -> None:
        settings = cast(
            dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        )
        if unused := settings.keys() - set(_SECTIONS):
            raise ValueError(f"this recipe has no use for {min(unused)}, only for {_SECTIONS}")
        _quieten_lightning()
        self.folder = Path(HydraConfig.get().runtime.output_dir)
        self.monitor = arguments.choice("monitor", settings["monitor"], METRIC_TITLES)
        seed_everything(arguments.integer("seed", settings["seed"], 0), workers=True, verbose=False)
        chain = _chain(settings)
        self.checkpoint = BestCheckpoint(self.folder, f"val/{self.monitor}")
        on_waveforms = bool(len(around_front_end(chain)[0].augmentations))

        front_end = _built(settings["features"], "features")
        source = dict(settings["data"])
        loader = {key: source.pop(key) for key in _LOADER_KEYS if key in source}
        corpus = _built(source, "data")
        network = _built(
            settings["model"], "model", n_mels=front_end.n_mels, n_classes=len(corpus.classes)
        )
        self.data = SEDDataModule(
            corpus, front_end, label_pool=network.time_pool, train_waveforms=on_waveforms, **loader
        )
        augment = AugmentCallback(chain, frontend=self.data.extractor if on_waveforms else None)
        _rehearse(chain, self.data)
        self.trainer = self._trainer(
            settings["trainer"], [augment, self.checkpoint, LeaveProcessGroup()]
        )
        if self.data.measured:  # so that the checkpoint holds all that its front end needs
            settings["features"]["step"].update(self.data.measured)
        self.sizes = {split: len(self.data.clips(split)) for split in SPLITS}
        scorer = Scorer(corpus.classes, self.data.label_seconds, **settings["scoring"])
        self.detector = Detector(network, scorer, settings, **settings["optim"])

    def train_and_test(self) -> float:
        """Returns the best validation score, which is what a sweeper should maximise."""
        trainer = self.trainer
        if trainer.is_global_zero:
            sizes = ", ".join(f"{count} {split}" for split, count in self.sizes.items())
            chain = "+".join(self.detector.settings.get("aug", {})) or "none"
            log.info("%s clips, %d classes, aug=%s", sizes, len(self.data.classes), chain)
            for earlier in "best.ckpt", "metrics.json":  # of another run in this folder
                (self.folder / earlier).unlink(missing_ok=True)
            OmegaConf.save(self.detector.settings, self.folder / "config.yaml")
        with warnings.catch_warnings():
            # Advice that does not apply: clips are counted once, and logs are by epoch.
            for message in (
                "many workers",
                "DistributedSampler",
                "exists and is not empty",
                "LeafSpec",
            ):
                warnings.filterwarnings("ignore", f".*{message}")
            trainer.fit(self.detector, self.data)
            trainer.logger = None  # which under ddp_spawn would start its file again
            best = self.checkpoint.best_model_path or None
            [validation] = trainer.validate(self.detector, self.data, best, verbose=False)
            [test] = trainer.test(self.detector, self.data, best, verbose=False)
        scores = {name: test[f"test/{name}"] for name in METRIC_TITLES}
        val_scores = {name: validation[f"val/{name}"] for name in METRIC_TITLES}
        if trainer.is_global_zero:
            results = {"version": RESULTS_VERSION, **scores, "validation": val_scores}
            (self.folder / "metrics.json").write_text(json.dumps(results, indent=2) + "\n")
            log.info("Results are in %s\n%s", self.folder, _table(val_scores, scores))
        return val_scores[self.monitor]

    def _trainer(self, settings: dict[str, Any], callbacks: list[Callback]) -> Trainer:
        if settings.get("enable_progress_bar", True):
            callbacks = [*callbacks, EpochProgressBar()]
        epochs = arguments.integer("trainer.max_epochs", settings["max_epochs"], low=0)
        every = settings.get("check_val_every_n_epoch") or 1
        if epochs % arguments.integer("trainer.check_val_every_n_epoch", every, low=1):
            raise ValueError(
                f"trainer.max_epochs={epochs} is no multiple of check_val_every_n_epoch={every}, "
                "so the last epochs could not reach the checkpoint"
            )
        for name in "limit_val_batches", "limit_test_batches":
            arguments.positive(f"trainer.{name}", settings.get(name, 1))
        logger = CSVLogger(self.folder, name="logs", version="")
        trainer = Trainer(
            **{"default_root_dir": self.folder, "logger": logger, **settings}, callbacks=callbacks
        )
        relaunches = isinstance(trainer.strategy.launcher, _SubprocessScriptLauncher)
        if relaunches and HydraConfig.get().mode == RunMode.MULTIRUN:
            raise ValueError(
                "DDP starts its ranks by running the command again, which would repeat the whole "
                "sweep: use trainer.strategy=ddp_spawn with --multirun"
            )
        return trainer


def _chain(settings: dict[str, Any]) -> Compose:
    steps = settings.get("aug", {})
    if HydraConfig.get().mode == RunMode.MULTIRUN:  # overrides for other chains of the sweep
        steps = settings["aug"] = {name: step for name, step in steps.items() if "_target_" in step}
    return Compose(_built(step, f"aug.{name}") for name, step in steps.items())


def _rehearse(chain: Compose, data: SEDDataModule) -> None:
    """Runs the chain once, so that what does not fit the front end fails before training."""
    on_waveform, on_features = around_front_end(chain)
    rng, rate = np.random.default_rng(0), data.front_end.sample_rate
    audio = Batch(
        waveform=torch.from_numpy(rng.standard_normal((2, rate), np.float32)), sample_rate=rate
    )
    try:
        Compose([on_waveform, copy.deepcopy(data.extractor), on_features])(audio, rng, epoch=0)
    except ValueError as error:
        error.add_note("(found when trying the chain of aug= on the front end of features=)")
        raise


def _quieten_lightning() -> None:
    """Keeps its warnings, once each, and drops its notices."""
    for name in "lightning", "lightning.pytorch", "lightning.fabric":
        logger = logging.getLogger(name)
        logger.setLevel(logging.WARNING)
        logger.handlers.clear()
        logger.propagate = True


def _built(node: dict[str, Any], key: str, **extra: Any) -> Any:
    try:
        return instantiate(node, _convert_="all", **extra)
    except InstantiationException as error:
        error.add_note(f"(in {key})")
        raise


def _table(validation: dict[str, float], test: dict[str, float]) -> str:
    rows = [
        f"{title:<12}{validation[name]:>12.3f}{test[name]:>8.3f}"
        for name, title in METRIC_TITLES.items()
    ]
    return "\n".join([f"{'':<12}{'validation':>12}{'test':>8}", *rows])

"""One training run, from a composed config to its folder of results."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from lightning.pytorch import Callback, seed_everything
from omegaconf import DictConfig, OmegaConf

from sed_aug import arguments
from sed_aug.callbacks import AugmentCallback
from sed_aug.data import Corpus, SEDDataModule, through_microphone
from sed_aug.data.corpus import SPLITS
from sed_aug.training.assembly import Assembly, is_sweep
from sed_aug.training.checkpointing import BestCheckpoint, LastCheckpoint
from sed_aug.training.detector import Detector
from sed_aug.training.engine import trainer_for, without_needless_warnings
from sed_aug.training.mean_teacher import MeanTeacher, TwoViews
from sed_aug.training.result_pictures import ResultPictures
from sed_aug.training.resuming import SeedEachBatch
from sed_aug.training.run_folder import RunFolder
from sed_aug.training.scoring import Scorer

METRIC_TITLES = {
    "psds1": "PSDS1",
    "psds2": "PSDS2",
    "event_f1": "event F1",
    "segment_f1": "segment F1",
}
_SECTIONS = (
    *("aug", "features", "data", "model", "trainer", "optim", "scoring", "monitor", "seed"),
    *("teacher", "microphone", "checkpoint", "resume"),
)

log = logging.getLogger("sed_aug")


class Run:
    """Building one checks all settings and data; `train_and_test` does the work."""

    def __init__(self, config: DictConfig) -> None:
        if unused := set(map(str, config)) - set(_SECTIONS):
            raise ValueError(f"this recipe has no use for {min(unused)}, only for {_SECTIONS}")
        self.monitor = arguments.choice("monitor", config.monitor, METRIC_TITLES)
        resume = _checked_resume(config.get("resume", False))
        self.folder = RunFolder(Path(HydraConfig.get().runtime.output_dir))
        parts = Assembly(config)
        seed_everything(parts.seed, workers=True, verbose=False)
        self.settings, self.data = parts.settings, parts.data
        self.sizes = {split: len(self.data.clips(split)) for split in SPLITS}
        self.resumed = self.folder.checkpoint_to_resume(self.settings, resume)
        self.other_microphone = _other_microphone(parts)
        self.detector, augment = _learner(parts)
        path = self.folder.path
        self.best = BestCheckpoint(path, f"val/{self.monitor}")
        callbacks = [SeedEachBatch(parts.seed), augment, self.best, LastCheckpoint(path)]
        self.trainer = trainer_for(
            self.settings["trainer"], path, [*callbacks, ResultPictures(path)]
        )

    def train_and_test(self) -> float:
        """Returns the best validation score, which is what a sweeper should maximise."""
        trainer = self.trainer
        if trainer.is_global_zero:
            sizes = ", ".join(f"{count} {split}" for split, count in self.sizes.items())
            chain = "+".join(self.settings.get("aug", {})) or "none"
            log.info("%s clips, %d classes, aug=%s", sizes, len(self.data.classes), chain)
            if self.resumed is not None:
                log.info("Resuming from %s", self.resumed)
            self.folder.begin(self.settings, resumes=self.resumed is not None)
        with without_needless_warnings():
            trainer.fit(self.detector, self.data, ckpt_path=self.resumed, weights_only=True)
            trainer.logger = None  # which under ddp_spawn would start its file again
            best = self.best.best_model_path or None
            scores = {"validation": self._scores(trainer.validate, self.data, best)}
            if self.other_microphone is not None:
                scores["microphone"] = self._scores(trainer.validate, self.other_microphone, best)
            test = self._scores(trainer.test, self.data, best)
        if trainer.is_global_zero:
            self.folder.write_results({**test, **scores, "clips": self.sizes})
            table = _table({"validation": scores["validation"], "test": test, **scores})
            log.info("Results are in %s\n%s", self.folder.path, table)
        return scores["validation"][self.monitor]

    def _scores(self, loop: Any, data: SEDDataModule, checkpoint: str | None) -> dict[str, float]:
        [logged] = loop(self.detector, data, checkpoint, verbose=False, weights_only=True)
        by_name = {key.partition("/")[2]: value for key, value in logged.items()}
        return {name: by_name[name] for name in METRIC_TITLES}


def _checked_resume(resume: Any) -> bool:
    hydra = HydraConfig.get()
    place = "sweep" if is_sweep() else "run"
    if arguments.flag("resume", resume) and "${now:" in str(
        OmegaConf.to_container(hydra[place])  # type: ignore[index]
    ):
        raise ValueError(f"resume=true needs the folder to go on in: add hydra.{place}.dir=FOLDER")
    return resume


def _learner(parts: Assembly) -> tuple[Detector, Callback]:
    """The module, and the callback that augments its batches."""
    settings, data = parts.settings, parts.data
    if settings.get("checkpoint") is not None:
        _load_weights(parts, Path(str(settings["checkpoint"])))
    scorer = Scorer(data.classes, data.label_seconds, **settings["scoring"])
    if (teacher := settings.get("teacher")) is not None:
        if not isinstance(teacher, dict):
            raise TypeError(f"teacher must be settings as in mean_teacher, got {teacher!r}")
        detector = MeanTeacher(parts.network, scorer, settings, settings["optim"], **teacher)
        return detector, TwoViews(parts.whole_chain)
    kinds, quotas = (
        Counter(c.supervision for c in data.clips("train")),
        settings["data"].get("quotas"),
    )
    is_drawn = quotas is None or quotas.get("unlabelled")
    if kinds["unlabelled"] and is_drawn and settings["data"].get("pseudo_labels") is None:
        raise ValueError(
            f"nothing would be learnt from the {kinds['unlabelled']} unlabelled clips: use "
            "experiment=mean_teacher or data.pseudo_labels, or leave them out with data.quotas"
        )
    augment = AugmentCallback(parts.chain, frontend=data.extractor if parts.on_waveforms else None)
    return Detector(parts.network, scorer, settings, **settings["optim"]), augment


def _load_weights(parts: Assembly, path: Path) -> None:
    checkpoint = torch.load(path, "cpu", weights_only=True)
    prefix = checkpoint["sed_aug"].get("weights", "network") + "."
    parts.network.load_state_dict(
        {
            k.removeprefix(prefix): v
            for k, v in checkpoint["state_dict"].items()
            if k.startswith(prefix)
        }
    )


def _other_microphone(parts: Assembly) -> SEDDataModule | None:
    """The test clips with another frequency response, as a validation split."""
    if (response := parts.settings.get("microphone")) is None:
        return None
    if parts.settings["data"].get("embeddings") is not None:
        raise ValueError("microphone cannot change embeddings that were computed beforehand")
    clips = through_microphone(parts.data.corpus.splits["test"], response)
    return parts.data_for(Corpus(parts.data.classes, {"val": clips}), keep_in_memory=False)


def _table(columns: dict[str, dict[str, float]]) -> str:
    rows = [
        f"{title:<12}" + "".join(f"{scores[name]:>12.3f}" for scores in columns.values())
        for name, title in METRIC_TITLES.items()
    ]
    return "\n".join([" " * 12 + "".join(f"{name:>12}" for name in columns), *rows])

"""One training run, from its config to its folder of results."""

import logging
import os
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, seed_everything
from lightning.pytorch.loggers import Logger, WandbLogger
from omegaconf import OmegaConf

from sed_aug.callbacks import PreviewCallback
from sed_aug.data import Corpus, SEDDataModule
from sed_aug.data.corpus import SPLITS
from sed_aug.data.transforms import apply_microphone
from sed_aug.training.auto_settings import describe_derived
from sed_aug.training.build import build, build_data, build_module
from sed_aug.training.callbacks import (
    BestCheckpoint,
    DrawResults,
    JobTimer,
    LastCheckpoint,
    SaveProvenance,
    SeedEachBatch,
)
from sed_aug.training.config import RunConfig, select_stored_settings
from sed_aug.training.resuming import check_resumable
from sed_aug.training.run_folder import RESULTS_VERSION, RunFolder, is_later_rank
from sed_aug.training.scoring import format_results
from sed_aug.training.trainer import build_trainer

_TALKATIVE_LOGGERS = (
    *("lightning", "lightning.pytorch", "lightning.fabric", "pytorch_lightning"),
    *("httpx", "httpx2", "timm"),
)
# Lightning's advice that does not apply: clips are counted once, a folder may be used again, a
# resumed job does not need the timer of an earlier job, and a frozen encoder is in eval mode.
_NEEDLESS_WARNINGS = (
    *("many workers", "DistributedSampler", "exists and is not empty", "LeafSpec"),
    *("callbacks used to create the checkpoint", "in eval mode at the start of training"),
)

log = logging.getLogger("sed_aug")


def run_in_folder(config: RunConfig, path: Path) -> dict[str, Any]:
    """Train and score a detector, and return the contents of metrics.json."""
    folder = RunFolder(path, config.resume, config.overwrite, config.invocation.files)
    if config.checkpoint is not None:
        folder.refuse_own_checkpoint(config.checkpoint)
    try:
        with _configure_logging(), _restore_seed_variables(), folder.claim():
            return _Run(config, folder).train_and_test()
    except MisconfigurationException as error:
        raise ValueError(str(error)) from error


class _Run:
    """The constructor checks all settings and data, and `train_and_test` does the work."""

    def __init__(self, config: RunConfig, folder: RunFolder) -> None:
        parts = build(config, resumed=folder.resumed)
        self.config, self.data, self.provenance = parts.config, parts.data, parts.provenance
        self.folder, corpus = folder, self.data.corpus
        seed_everything(config.seed, workers=True)
        if missing := [split for split in SPLITS if split not in corpus.splits]:
            raise ValueError(
                f"the data has no {missing[0]} split, and training needs all three: check the "
                "tables, fractions or scenes under data"
            )
        self.sizes = {split: len(self.data.clips(split)) for split in SPLITS}
        if folder.resumed is not None:
            fingerprints = self.provenance.compute_fingerprints(corpus)
            check_resumable(folder.resumed, self.config, corpus, fingerprints)
        self.microphone_data = self._build_microphone_data()
        self.detector, augment = build_module(parts)
        self.best = BestCheckpoint(folder.working, f"val/{self.config.monitor}")
        # Making the record reads all the audio, and only the first rank writes checkpoints.
        self.record = {} if is_later_rank() else self.provenance.make_record(corpus)
        self.trainer = build_trainer(self.config, folder.working, self._build_callbacks(augment))

    def train_and_test(self) -> dict[str, Any]:
        trainer = self.trainer
        if trainer.is_global_zero:
            self._begin()
        self._fit()
        loggers, trainer.logger = trainer.loggers[1:], None  # ddp_spawn would restart their files
        # One that averages or swaps weights would do that to those of the best checkpoint too.
        callbacks = trainer.callbacks
        trainer.callbacks = [each for each in callbacks if each not in trainer.users_callbacks]
        scores = {"validation": self._score(trainer.validate, self.data)}
        if self.microphone_data is not None:
            scores["microphone"] = self._score(trainer.validate, self.microphone_data)
        trainer.callbacks = callbacks
        test = self._score(trainer.test, self.data)
        results = {"version": RESULTS_VERSION, **test, **scores}
        if trainer.is_global_zero:
            splits = {"validation": self.data.clips("val"), "test": self.data.clips("test")}
            context = self.detector.scorer.compute_context(splits)
            columns = {"validation": scores["validation"], "test": test, **scores}
            log.info("Results are in %s\n%s", self.folder.path, format_results(columns, context))
            _finish_logs(loggers, test, trainer.global_step)
            results |= context
            results |= {"clips": self.sizes, "data_fingerprint": self.record["fingerprints"]}
            self.folder.finish(results)
        return results

    def _build_microphone_data(self) -> SEDDataModule | None:
        """Return the test clips with another frequency response, as a validation split."""
        config, data = self.config, self.data
        if config.microphone is None:
            return None
        if config.data.get("embeddings") is not None:
            raise ValueError("microphone cannot change embeddings that were computed beforehand")
        clips = apply_microphone(data.corpus.splits["test"], config.get("microphone"))
        corpus = Corpus(data.classes, {"val": clips})
        return build_data(config, corpus, data.front_end, data.label_pool, keep_in_memory=False)

    def _build_callbacks(self, augment: Callback) -> list[Callback]:
        config, path = self.config, self.folder.working
        callbacks = [SeedEachBatch(config.seed), augment, self.best, LastCheckpoint(path)]
        if config.preview is not None:
            folder = str(path / "previews")
            callbacks.append(PreviewCallback(every_n_epochs=config.preview, folder=folder))
        if config.resume and (duration := config.get("trainer.max_time")) is not None:
            callbacks.append(JobTimer(duration))  # Lightning uses it in place of its own timer
        return [*callbacks, SaveProvenance(self.record), DrawResults(path)]

    def _begin(self) -> None:
        config, folder = self.config, self.folder
        sizes = ", ".join(f"{count} {split}" for split, count in self.sizes.items())
        log.info("%s clips, %d classes, aug=%s", sizes, len(self.data.classes), config.chain_name)
        for paragraph in describe_derived(config.to_dict()):
            log.info(paragraph)
        if folder.resumed is not None:
            log.info("Resuming from %s", folder.resumed)
        folder.begin(OmegaConf.to_yaml(config.to_dict()), self.provenance.format_splits())
        for logger in self.trainer.loggers[1:]:
            logger.log_hyperparams(select_stored_settings(config.to_dict()))
        if folder.working != folder.path:
            log.info("Until this run has finished, its files are in %s", folder.working)

    def _fit(self) -> None:
        try:
            self.trainer.fit(self.detector, self.data, ckpt_path=self.folder.resumed)
        except SystemExit as stop:  # Lightning exits on Ctrl-C, and with status 0 on SIGTERM
            log.warning(
                "Stopped. To continue, add resume=true and name the folder %s", self.folder.path
            )
            raise SystemExit(stop.code or 128 + signal.SIGTERM) from None

    def _score(self, loop: Callable[..., Any], data: SEDDataModule) -> dict[str, float]:
        """Run `trainer.validate` or `trainer.test` on the best checkpoint."""
        [logged] = loop(self.detector, data, self.best.best_model_path or None, verbose=False)
        by_name = {key.partition("/")[2]: value for key, value in logged.items()}
        return {name: by_name[name] for name in self.detector.scorer.titles}


def _finish_logs(loggers: list[Logger], test: dict[str, float], step: int) -> None:
    for logger in loggers:
        logger.log_metrics({f"test/{name}": value for name, value in test.items()}, step)
        logger.finalize("success")
        if isinstance(logger, WandbLogger):  # Otherwise the next run of a sweep would join it.
            logger.experiment.finish()


@contextmanager
def _restore_seed_variables() -> Iterator[None]:
    """`seed_everything` sets these, and they would seed every later Trainer of the caller."""
    original = {name: os.environ.get(name) for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")}
    try:
        yield
    finally:
        for name, value in original.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


@contextmanager
def _configure_logging() -> Iterator[None]:
    """Show the run's messages and Lightning's warnings, once each, for the duration of the run."""
    with ExitStack() as stack:

        def configure(logger: logging.Logger, level: int, *handlers: logging.Handler) -> None:
            stack.callback(setattr, logger, "handlers", logger.handlers)
            stack.callback(setattr, logger, "propagate", logger.propagate)
            stack.callback(logger.setLevel, logger.level)
            logger.handlers, logger.propagate = list(handlers), True
            logger.setLevel(level)

        for name in _TALKATIVE_LOGGERS:
            configure(logging.getLogger(name), logging.WARNING)
        # A Python program that has not chosen a level would get an empty log.
        if log.level == logging.NOTSET and logging.root.level == logging.WARNING:
            configure(log, logging.INFO, *log.handlers)
            if not log.hasHandlers():
                configure(logging.root, logging.WARNING, logging.StreamHandler())
        stack.enter_context(warnings.catch_warnings())
        for message in _NEEDLESS_WARNINGS:
            warnings.filterwarnings("ignore", f".*{message}")
        yield

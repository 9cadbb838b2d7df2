"""Building what a config describes: the chain, the data, the network and the module."""

import copy
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback

from sed_aug.augment import BackgroundNoise, Compose, WaveformGain
from sed_aug.augment.compose import split_at_front_end
from sed_aug.batch import Batch
from sed_aug.callbacks import AugmentCallback
from sed_aug.data import Corpus, SEDDataModule
from sed_aug.data.transforms import subsample_labels
from sed_aug.features import FrontEnd, WaveformFrames
from sed_aug.models.registry import find_untrusted
from sed_aug.training.auto_settings import AutoSettings
from sed_aug.training.config import RunConfig, select_stored_settings
from sed_aug.training.detector import Detector
from sed_aug.training.mean_teacher import MeanTeacher, TwoViews
from sed_aug.training.network import (
    BuiltNetwork,
    build_network,
    check_network,
    load_initial_weights,
)
from sed_aug.training.overrides import instantiate_section
from sed_aug.training.provenance import Provenance
from sed_aug.training.resuming import inherit_settings
from sed_aug.training.scoring import SCORERS
from sed_aug.training.task import choose_task


@dataclass(frozen=True)
class RunParts:
    """What training, `check-data` and `preview` all need."""

    config: RunConfig  # complete, with no `auto` left
    chain: Compose
    data: SEDDataModule
    built: BuiltNetwork
    provenance: Provenance


def build(config: RunConfig, corpus: Corpus | None = None, resumed: Path | None = None) -> RunParts:
    """Check the settings and all the data, and build the parts of a run. `seed` draws the weights.

    Args:
        config: The settings. Those of a checkpoint and the values for `auto` are filled in.
        corpus: The corpus that `config` describes, if the caller has already loaded it.
        resumed: The checkpoint from which the run continues.
    """
    config = inherit_settings(config, resumed)
    torch.manual_seed(config.seed)
    chain = _build_chain(config)
    provenance = Provenance(
        corpus or instantiate_section("data", config.source_arguments), config, resumed
    )
    provenance.add_reviews(config.get("data.reviews"))
    for step in chain.modules():
        if isinstance(step, BackgroundNoise):
            provenance.refuse_to_mix_in(step.folder.path, step.folder.files)
    corpus = provenance.corpus
    if (kept := config.get("data.keep_labels")) is not None:
        if not isinstance(kept, Mapping):
            raise TypeError(f"data.keep_labels must be {{strong: N, weak: N}}, got {kept!r}")
        corpus = subsample_labels(corpus, **kept)
    config, corpus = choose_task(config, corpus)

    auto = AutoSettings(config, corpus)
    built = build_network(auto, corpus, has_weights=bool(resumed or config.checkpoint))
    front_end, network, _ = built
    if isinstance(front_end, WaveformFrames):
        chain = _keep_on_waveforms(chain)
    on_waveforms = bool(len(split_at_front_end(chain)[0].augmentations))
    config = auto.derive_training(front_end, network.time_pool, on_waveforms)

    data = build_data(config, corpus, front_end, network.time_pool, train_waveforms=on_waveforms)
    # A checkpoint must hold all that its front end needs.
    for name, value in data.measured.items():
        config = config.with_value(f"features.step.{name}", value)
    if find_untrusted([config.model, config.features]) is not None:
        code = {"code_folders": [*config.invocation.config_dirs, os.getcwd()]}
        config = config.with_value("derived", config.get("derived", {}) | code)
    _try_chain(_insert_front_end(chain, data), front_end, corpus.channels)
    longest = data.window_seconds or math.inf  # a longer tagged clip is shortened
    clips = (clip for split in corpus.splits for clip in data.clips(split))
    check_network(built, config, [min(clip.audio.duration, longest) for clip in clips])
    return RunParts(config, chain, data, built, provenance)


def build_data(
    config: RunConfig, corpus: Corpus, front_end: FrontEnd, label_pool: int, **options: Any
) -> SEDDataModule:
    options = config.loader_arguments | options
    return SEDDataModule(corpus, front_end, label_pool=label_pool, seed=config.seed, **options)


def build_module(parts: RunParts) -> tuple[Detector, Callback]:
    """Return the LightningModule, and the callback that augments its batches."""
    config, chain, data, network = parts.config, parts.chain, parts.data, parts.built.network
    load_initial_weights(parts.built, config, data.classes)
    scorer = SCORERS[config.task](data.classes, data.label_seconds, config.scoring)
    settings = select_stored_settings(config.to_dict())
    if config.teacher is not None:
        module = MeanTeacher(network, scorer, settings, config.optim, config.teacher)
        return module, TwoViews(_insert_front_end(chain, data) if data.train_waveforms else chain)
    _refuse_unused_clips(config, data)
    front_end = data.extractor if data.train_waveforms else None
    augment = AugmentCallback(chain, frontend=front_end, time_major=())
    return Detector(network, scorer, settings, config.optim), augment


def _build_chain(config: RunConfig) -> Compose:
    if config.trainer.get("max_epochs") == 0:  # Scoring needs neither the chain nor its files.
        return Compose([])
    steps = config.get("aug")
    for name, step in steps.items():
        if isinstance(step, Mapping) and "_target_" not in step:
            raise ValueError(
                f"aug.{name} has settings, but is not a step of the chain. A step inside another "
                f"is set as in aug.recommended.augmentations.{name}"
            )
    return Compose(instantiate_section(f"aug.{name}", step) for name, step in steps.items())


def _keep_on_waveforms(chain: Compose) -> Compose:
    """Return a chain whose steps all run before the front end, for a network without features."""
    if names := [
        type(step).__name__
        for step in chain.modules()
        if getattr(step, "domain", None) == "features"
    ]:
        raise ValueError(
            f"the model takes waveforms, but aug= has steps on features: {', '.join(names)}. "
            "Choose steps that work on waveforms, as in aug=shift+mixup+eq+wave_gain"
        )
    # A chain is split after its last step that needs a waveform.
    return Compose([chain, WaveformGain(p=0)]) if len(chain.augmentations) else chain


def _insert_front_end(chain: Compose, data: SEDDataModule) -> Compose:
    on_waveforms, on_features = split_at_front_end(chain)
    return Compose([on_waveforms, data.extractor, on_features])


def _try_chain(chain: Compose, front_end: FrontEnd, channels: int | None) -> None:
    """Run the chain once, so that a step that does not fit the front end fails before training."""
    rng, rate = np.random.default_rng(0), front_end.sample_rate
    samples = max(rate, 32 * front_end.hop_length)
    shape = (2, samples) if channels is None else (2, channels, samples)
    noise = torch.from_numpy(rng.standard_normal(shape, np.float32))
    try:
        copy.deepcopy(chain)(
            Batch(waveform=noise, sample_rate=rate, strong=torch.ones(2, 1, 4)), rng, epoch=0
        )
    except ValueError as error:
        is_about_mono = channels is None and "channel" in str(error)
        hint = "; data.channels=all keeps the channels of the files" if is_about_mono else ""
        raise ValueError(
            f"{error}\n(found when trying the chain of aug= on the front end of features={hint})"
        ) from error


def _refuse_unused_clips(config: RunConfig, data: SEDDataModule) -> None:
    clips = data.clips("train")
    drawn = [] if data.sampler is None else data.sampler.drawn_clips()
    unlabelled = sum(clips[index].supervision == "unlabelled" for index in drawn)
    if unlabelled and config.data.get("pseudo_labels") is None:
        raise ValueError(
            f"nothing would be learnt from the {unlabelled} unlabelled clips: use "
            "experiment=mean_teacher or data.pseudo_labels, or leave them out with data.quotas"
        )

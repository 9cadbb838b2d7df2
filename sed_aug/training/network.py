"""Building the network of a run together with its front end, and loading its first weights."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sed_aug.arguments import ceil_div
from sed_aug.data import Corpus
from sed_aug.data.stored_streams import embedding_size
from sed_aug.features import FrontEnd
from sed_aug.models import protocol
from sed_aug.models.checkpoint import read_model
from sed_aug.models.pretrained import PretrainedNetwork
from sed_aug.models.registry import IMPORT_PATHS, find_untrusted, without_download
from sed_aug.training.auto_settings import AutoSettings
from sed_aug.training.config import AUTO, RunConfig
from sed_aug.training.overrides import instantiate_section
from sed_aug.training.resuming import check_initial_weights, make_mismatch_error

_ANY_BANDS = 1  # for a network whose encoder decides the number of bands

log = logging.getLogger("sed_aug")


class BuiltNetwork(NamedTuple):
    front_end: FrontEnd
    network: Any
    shapes: protocol.Shapes


def build_network(auto: AutoSettings, corpus: Corpus, has_weights: bool) -> BuiltNetwork:
    """Build the front end and the network, and complete their settings in `auto`.

    With `has_weights`, a checkpoint will replace the weights, so that none are downloaded.
    """
    config, classes = auto.config, len(corpus.classes)
    if (embeddings := config.get("data.embeddings")) is not None:
        auto.set("model.embedding_size", embedding_size(corpus, embeddings))
    if corpus.channels is not None:
        auto.set("model.audio_channels", corpus.channels)

    def instantiate(n_mels: int) -> Any:
        model = {
            key: value
            for key, value in auto.config.get("model").items()
            if (key, value) != ("time_pool", AUTO)
        }
        model = without_download(model) if has_weights else model
        return instantiate_section("model", model, n_mels=n_mels, n_classes=classes)

    if config.model.get("_target_") == IMPORT_PATHS["huggingface"]:
        network = instantiate(_ANY_BANDS)
        front_end = _follow_encoder(auto, network.front_end)
    else:
        front_end = instantiate_section("features", auto.derive_features().get("features"))
        auto.derive_model(front_end)
        network = instantiate(front_end.n_mels)
    if isinstance(network, PretrainedNetwork):
        network.use_time_pool(auto.derive_time_pool(front_end, network.stride, network.time_pool))
        auto.set("model.architecture", network.architecture)
        if config.optim.encoder_lr is None:
            auto.set("optim.encoder_lr", network.default_encoder_lr)
    sizes = corpus.channels, auto.config.get("model.embedding_size")
    shapes = protocol.Shapes(front_end.n_mels, classes, *sizes)
    protocol.measure_frames(network, shapes, config.task == "tagging")
    return BuiltNetwork(front_end, network, shapes)


def _follow_encoder(auto: AutoSettings, required: dict[str, Any]) -> FrontEnd:
    """Return the encoder's front end. One that the user chose must give the same features."""
    front_end = instantiate_section("features", required)
    if auto.config.invocation.chose_features:
        chosen = instantiate_section("features", auto.derive_features().get("features"))
        noise = torch.randn(1, front_end.sample_rate, generator=torch.Generator().manual_seed(0))
        noise *= torch.logspace(-6, 0, front_end.sample_rate)
        is_same_kind = (type(chosen), chosen.sample_rate) == (
            type(front_end),
            front_end.sample_rate,
        )
        if not is_same_kind or not _are_close(chosen(noise)[0], front_end(noise)[0]):
            raise ValueError(
                f"{auto.config.model['name']} was trained on other features than "
                f"{auto.config.get('features')}. Leave out features= and features.*, or the "
                "experiment or checkpoint that sets them, and the front end follows the encoder"
            )
    auto.set("features", required)
    return front_end


def _are_close(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and one.allclose(other, atol=1e-4)


def check_network(built: BuiltNetwork, config: RunConfig, seconds: Sequence[float]) -> None:
    """Hold the network to the protocol, on the shortest and the longest of these durations."""
    front_end, network, shapes = built
    shortest, longest = (
        front_end.frame_count(round(extreme(seconds) * front_end.sample_rate))
        for extreme in (min, max)
    )
    protocol.check_lengths(network, shapes, shortest, longest)
    if find_untrusted(config.model) is not None:
        pool = network.time_pool
        protocol.check_gives_logits(network, shapes, ceil_div(longest, pool) * pool)


def load_initial_weights(built: BuiltNetwork, config: RunConfig, classes: Sequence[str]) -> None:
    """Load the weights of `checkpoint=`, if there is one. Raise if it does not fit the run."""
    if config.checkpoint is None:
        return
    stored = read_model(config.checkpoint)
    check_initial_weights(stored, config)
    weights = stored.weights
    if new := [name for name in classes if name not in stored.classes]:
        if config.trainer["max_epochs"] == 0:
            raise ValueError(
                f"{stored.path} has the classes {stored.classes}, so it cannot be scored on "
                f"{new} without training: raise trainer.max_epochs"
            )
        log.info("%s has not learnt %s, whose outputs start untrained", stored.path, ", ".join(new))
    try:
        if stored.classes != list(classes):
            weights = _keep_common_classes(built, config, weights, stored.classes, classes)
        built.network.load_state_dict(weights)
    except (IndexError, KeyError, RuntimeError) as error:
        raise make_mismatch_error(stored, "model", "holds another model") from error


def _keep_common_classes(
    built: BuiltNetwork,
    config: RunConfig,
    stored: dict[str, Tensor],
    old: Sequence[str],
    new: Sequence[str],
) -> dict[str, Tensor]:
    """Return weights for the `new` classes. An axis of classes is one that grows with them."""
    shapes = built.shapes._replace(n_classes=len(new) + 1)
    with torch.random.fork_rng(devices=[]):
        model = without_download(config.get("model"))
        larger: nn.Module = instantiate_section(
            "model", model, n_mels=shapes.n_mels, n_classes=shapes.n_classes
        )
        protocol.measure_frames(larger, shapes)  # This also gives lazy layers their sizes.
    common = [name for name in new if name in old]
    weights, grown = {}, larger.state_dict()
    for name, fresh in built.network.state_dict().items():
        sizes = zip(fresh.shape, grown[name].shape, strict=True)
        axes = [axis for axis, (size, other) in enumerate(sizes) if size != other]
        weights[name] = fresh.clone() if axes else stored[name]
        if len(axes) == 1 and fresh.shape[axis := axes[0]] == len(new):
            for each in common:
                weights[name].select(axis, new.index(each)).copy_(
                    stored[name].select(axis, old.index(each))
                )
        elif axes:
            log.info("%s starts untrained, since it does not have one row for each class", name)
    return weights

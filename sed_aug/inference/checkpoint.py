"""Building a checkpoint's front end and network, from this package's classes only."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from sed_aug import arguments, features
from sed_aug.data.measurements import Band
from sed_aug.training.auto_settings import DERIVED
from sed_aug.training.stored_model import StoredModel, read_model
from sed_aug.training.trusted import find_untrusted


class Trained(NamedTuple):
    """A model, and what its training run did around it."""

    front_end: features.FrontEnd
    network: nn.Module
    time_pool: int
    classes: list[str]
    clip_seconds: float
    embedding_size: int | None
    scoring: dict[str, Any]
    channel: int | None
    path: Path
    lowest_sample_rate: float  # of a recording that can hold the model's sounds


def open_checkpoint(path: str | Path, trust: bool = False) -> Trained:
    """`path` is a checkpoint or a run's folder. With `trust` it may name any class to build."""
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException

    stored = read_model(path)
    try:
        return _trained(stored, arguments.flag("trust", trust))
    except KeyError as error:
        raise ValueError(f"{stored.path} lacks the entry {error}") from error
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"cannot use {stored.path}: {error}") from error
    except (HydraException, OmegaConfBaseException) as error:
        raise ValueError(f"cannot build the model of {stored.path}: {error}") from error


def _trained(stored: StoredModel, trust: bool) -> Trained:
    settings, classes = stored.settings, stored.classes
    front_end = _built(settings["features"], trust)
    network = _built(settings["model"], trust, n_mels=front_end.n_mels, n_classes=len(classes))
    network.load_state_dict(stored.weights)
    return Trained(
        front_end,
        network,
        network.time_pool,
        classes,
        stored.clip_seconds,
        settings["model"].get("embedding_size"),
        settings.get("scoring", {}),
        settings.get("data", {}).get("channel"),
        stored.path,
        _lowest_sample_rate(settings, front_end),
    )


def _lowest_sample_rate(settings: dict[str, Any], front_end: features.FrontEnd) -> float:
    """As the run measured it. Otherwise the sounds are taken to fill the front end's band."""
    if (measured := settings.get(DERIVED, {}).get("lowest_sample_rate")) is not None:
        return arguments.number("lowest_sample_rate", measured, low=0)
    mel = next((part for part in front_end.modules() if isinstance(part, features.LogMel)), None)
    if mel is None:
        return 0
    # The bins just outside the filters, so that a band from 0 Hz starts there.
    bins = mel.filters.any(0).nonzero()[:, 0].tolist() or [0]
    hertz = mel.sample_rate / mel.n_fft
    return 2 * Band(max(bins[0] - 1, 0) * hertz, bins[-1] * hertz).centre


def _built(node: Mapping[str, Any], trust: bool, **extra: Any) -> Any:
    from hydra.utils import instantiate

    if not trust and (name := find_untrusted(node)) is not None:
        raise _untrusted(name)
    return instantiate({**node, "_target_": node["_target_"]}, _convert_="all", **extra)


def _untrusted(name: object) -> ValueError:
    return ValueError(
        f"it asks for {name!r}, which is none of sed_aug's front ends and models and could run "
        "any code. If you trust its source, pass --trust (trust=True in Python)"
    )

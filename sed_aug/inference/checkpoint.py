"""Building a checkpoint's front end and network, from this package's classes only."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from sed_aug import arguments, features
from sed_aug.training.crnn import CRNN
from sed_aug.training.stored_model import StoredModel, read_model

_OWN_PARTS = (
    CRNN,
    features.LogMel,
    features.LogMel.preset,
    features.Pipeline,
    features.OnLabelGrid,
    features.PCEN,
    features.ClipNorm,
    features.DatasetNorm,
)
_OWN_TARGETS = {
    f"{module}.{part.__qualname__}"
    for part in _OWN_PARTS
    for module in (part.__module__, "sed_aug.features", "sed_aug")
}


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
    )


def _built(node: Mapping[str, Any], trust: bool, **extra: Any) -> Any:
    from hydra.utils import instantiate

    if not trust:
        _require_own(node)
    return instantiate({**node, "_target_": node["_target_"]}, _convert_="all", **extra)


def _require_own(node: Any) -> None:
    """Hydra calls any `_target_`, and an interpolation can make one."""
    if isinstance(node, Mapping):
        if "_target_" in node and node["_target_"] not in _OWN_TARGETS:
            raise _untrusted(node["_target_"])
        node = list(node.values())
    if isinstance(node, list | tuple):
        for item in node:
            _require_own(item)
    elif isinstance(node, str) and "${" in node:
        raise _untrusted(node)


def _untrusted(name: object) -> ValueError:
    return ValueError(
        f"it asks for {name!r}, which is none of sed_aug's front ends and models and could run "
        "any code. If you trust its source, pass --trust (trust=True in Python)"
    )

"""Opening the checkpoints of the training recipe, without running what they name."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from sed_aug import arguments, features
from sed_aug.storage import check_version
from sed_aug.training.crnn import CRNN
from sed_aug.training.detector import CHECKPOINT_VERSION

_FALLBACK_CLIP_SECONDS = 10.0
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


def open_checkpoint(path: str | Path, trust: bool = False) -> Trained:
    """`path` is a checkpoint or a run's folder. With `trust` it may name any class to build."""
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException

    path = Path(path, "best.ckpt") if Path(path).is_dir() else Path(path)
    checkpoint = _loaded(path)
    try:
        return _trained(checkpoint, arguments.flag("trust", trust))
    except KeyError as error:
        raise ValueError(f"{path} lacks the entry {error}") from error
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"cannot use {path}: {error}") from error
    except (HydraException, OmegaConfBaseException) as error:
        raise ValueError(f"cannot build the model of {path}: {error}") from error


def _loaded(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"there is no checkpoint {path}")
    with path.open("rb") as file:
        try:
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise ValueError(
                f"{path} is no checkpoint, or holds more than tensors and plain values"
            ) from error
        except Exception as error:  # what a damaged file raises depends on where the damage is
            raise ValueError(f"{path} is no checkpoint, or is damaged: {error!r}") from error
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("sed_aug"), dict):
        raise ValueError(
            f"{path} was not written by sed_aug's training recipe, so it names no front end and "
            "no classes"
        )
    return checkpoint


def _trained(checkpoint: dict[str, Any], trust: bool) -> Trained:
    entry = checkpoint["sed_aug"]
    check_version("it", arguments.integer("version", entry["version"], low=1), CHECKPOINT_VERSION)
    settings, classes = entry["settings"], list(entry["classes"])
    front_end = _built(settings["features"], trust)
    network = _built(settings["model"], trust, n_mels=front_end.n_mels, n_classes=len(classes))
    prefix = f"{entry.get('weights', 'network')}."
    weights = checkpoint["state_dict"].items()
    network.load_state_dict({k.removeprefix(prefix): v for k, v in weights if k.startswith(prefix)})
    seconds = entry.get("clip_seconds") or settings.get("data", {}).get("duration")
    return Trained(
        front_end,
        network,
        network.time_pool,
        classes,
        arguments.positive("clip_seconds", seconds or _FALLBACK_CLIP_SECONDS),
        settings["model"].get("embedding_size"),
        settings.get("scoring", {}),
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

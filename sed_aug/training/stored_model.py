"""What the recipe's checkpoints hold under "sed_aug", and reading it without running any code."""

import pickle
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.storage import check_version

CHECKPOINT_VERSION = 2
RECORD_KEY, RECORD_VERSION = "sed_aug_recordings", 1
_CLIP_SECONDS_IF_UNKNOWN = 10.0
_ZIP_SIGNATURE = b"PK\x03\x04"
# Each with the value that every CRNN had before the option existed.
ADDED_CRNN_OPTIONS = {
    "embedding_dropout": 0.0,
    "input_norm": True,
    "conv_bias": False,
    "norm_eps": 1e-5,
    "norm_momentum": 0.1,
    "ceil_mode": True,
    "attention": "time",
    "initial_logit": -3.0,
}


class StoredModel(NamedTuple):
    path: Path
    classes: list[str]
    settings: dict[str, Any]
    weights: dict[str, Tensor]  # of the network that was scored
    clip_seconds: float  # the longest training clip or window
    record: dict[str, Any] | None  # of the recordings that trained it, which older ones lack
    clip_fingerprints: dict[str, str]  # by split, as the DataModule stores them
    epochs: int  # the finished ones


def entry(
    classes: list[str], settings: dict[str, Any], weights: str, clip_seconds: float
) -> dict[str, Any]:
    """`weights` is the prefix, in the checkpoint's state_dict, of the network to predict with."""
    return {
        "version": CHECKPOINT_VERSION,
        "classes": classes,
        "settings": settings,
        "weights": weights,
        "clip_seconds": clip_seconds,
    }


def upgrade_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """A run's settings, with the model's options that its release did not write."""
    model = settings.get("model")
    if not isinstance(model, dict) or model.get("_target_") != "sed_aug.training.crnn.CRNN":
        return settings
    return settings | {"model": ADDED_CRNN_OPTIONS | model}


def read_model(path: str | Path) -> StoredModel:
    """From a checkpoint of any version so far, or from a run folder's best one."""
    path = Path(path, "best.ckpt") if Path(path).is_dir() else Path(path)
    checkpoint = load_checkpoint(path)
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("sed_aug"), dict):
        raise ValueError(
            f"{path} was not written by sed_aug's training recipe, so it names no front end and "
            "no classes"
        )
    try:
        stored = checkpoint["sed_aug"]
        check_version("it", arguments.integer("version", stored["version"], 1), CHECKPOINT_VERSION)
        settings = upgrade_settings(stored["settings"])
        # Version 1 has neither of these entries.
        prefix = f"{stored.get('weights', 'network')}."
        seconds = stored.get("clip_seconds") or settings.get("data", {}).get("duration")
        named = checkpoint["state_dict"].items()
        weights = {key.removeprefix(prefix): each for key, each in named if key.startswith(prefix)}
        seconds = arguments.positive("clip_seconds", seconds or _CLIP_SECONDS_IF_UNKNOWN)
        if (record := checkpoint.get(RECORD_KEY)) is not None:
            check_version("its record of recordings", record["version"], RECORD_VERSION)
        clips = checkpoint.get("SEDDataModule", {}).get("fingerprints", {})
        classes, epochs = list(stored["classes"]), checkpoint.get("epoch", -1) + 1
        return StoredModel(path, classes, settings, weights, seconds, record, clips, epochs)
    except KeyError as error:
        raise ValueError(f"{path} lacks the entry {error}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"cannot use {path}: {error}") from error


def load_checkpoint(path: Path) -> Any:
    """Of any origin: under ddp_spawn, Lightning hands the weights back in a file of its own."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no checkpoint {path}")
    with path.open("rb") as file:
        # In its older formats, torch before 2.6 can run code in spite of weights_only.
        if file.read(len(_ZIP_SIGNATURE)) != _ZIP_SIGNATURE:
            raise ValueError(f"{path} is no checkpoint, or is damaged: it is not a zip archive")
        try:
            if name := zipfile.ZipFile(file).testzip():  # torch does not check them
                raise zipfile.BadZipFile(f"the checksum of {name} does not match")
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise ValueError(
                f"{path} is no checkpoint, or holds more than tensors and plain values"
            ) from error
        except Exception as error:  # what a damaged file raises depends on where the damage is
            raise ValueError(f"{path} is no checkpoint, or is damaged: {error!r}") from error

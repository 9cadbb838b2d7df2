"""The format of the recipe's checkpoints, its upgrades, and reading it without running any code.

A checkpoint is Lightning's, with these entries under the key "sed_aug":

- `version`: the version of this format.
- `classes`: the names of the classes, in the order of the network's outputs.
- `settings`: the config of the run. Registered classes have their short names (from version 3).
- `weights`: the prefix in `state_dict` of the network that predicts (from version 2).
- `clip_seconds`: the duration of the longest training clip or window (from version 2).
"""

import pickle
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.models.registry import (
    IMPORT_PATHS,
    find_targets,
    use_import_paths,
    use_registered_names,
)
from sed_aug.storage import check_version

MODEL_KEY, CHECKPOINT_VERSION = "sed_aug", 3
RECORD_KEY, RECORD_VERSION = "sed_aug_recordings", 1

# Each option has the value that every CRNN had before the option existed.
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
_ADDED_OPTIONS: dict[str, Mapping[str, Any]] = {
    IMPORT_PATHS["crnn"]: ADDED_CRNN_OPTIONS,
    "sed_aug.data.folder_recordings": {"split_by": "recording"},
    "sed_aug.SpeedChange": {"keep_length": True},
    "sed_aug.TimeStretch": {"keep_length": True},
}
_CLIP_SECONDS_IF_UNKNOWN = 10.0
_ZIP_SIGNATURE = b"PK\x03\x04"


class StoredModel(NamedTuple):
    """The contents of a checkpoint of any version."""

    path: Path
    classes: list[str]
    settings: dict[str, Any]  # each `_target_` is an import path
    weights: dict[str, Tensor]  # of the network that predicts
    clip_seconds: float
    record: dict[str, Any] | None  # the recordings that trained it; older checkpoints have none
    clip_fingerprints: dict[str, str]  # by split, as the DataModule stores them
    finished_epochs: int


def make_entry(
    classes: Sequence[str], settings: Mapping[str, Any], weights: str, clip_seconds: float
) -> dict[str, Any]:
    """Return what a checkpoint stores under "sed_aug"."""
    return {
        "version": CHECKPOINT_VERSION,
        "classes": list(classes),
        "settings": use_registered_names(upgrade_settings(settings)),
        "weights": weights,
        "clip_seconds": clip_seconds,
    }


def upgrade(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entry "sed_aug" of a checkpoint of any version, in the newest version."""
    version = arguments.integer("version", entry["version"], low=1)
    check_version("it", version, CHECKPOINT_VERSION)
    settings = entry["settings"]
    if version == 1:
        seconds = settings.get("data", {}).get("duration") or _CLIP_SECONDS_IF_UNKNOWN
        entry = {**entry, "weights": "network", "clip_seconds": seconds}
    # Up to version 2, the settings held import paths, and could lack newer options.
    return make_entry(entry["classes"], settings, entry["weights"], entry["clip_seconds"])


def upgrade_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of any release with today's import paths, and the newer options."""
    upgraded = {"task": "detection", **use_import_paths(settings)}
    for node in find_targets(upgraded):
        added = _ADDED_OPTIONS.get(str(node["_target_"]), {})
        node |= {name: value for name, value in added.items() if name not in node}
    return upgraded


def read_model(path: str | Path) -> StoredModel:
    """Read a checkpoint of any version, or the best checkpoint in a run folder."""
    path = Path(path, "best.ckpt") if Path(path).is_dir() else Path(path)
    checkpoint = load_checkpoint(path)
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get(MODEL_KEY), dict):
        raise ValueError(
            f"{path} was not written by sed_aug's training recipe, so it does not name its front "
            "end or its classes"
        )
    try:
        entry = upgrade(checkpoint[MODEL_KEY])
        if (record := checkpoint.get(RECORD_KEY)) is not None:
            check_version("its record of recordings", record["version"], RECORD_VERSION)
        prefix = f"{entry['weights']}."
        return StoredModel(
            path=path,
            classes=entry["classes"],
            settings=use_import_paths(entry["settings"]),
            weights={
                name.removeprefix(prefix): tensor
                for name, tensor in checkpoint["state_dict"].items()
                if name.startswith(prefix)
            },
            clip_seconds=arguments.positive("clip_seconds", entry["clip_seconds"]),
            record=record,
            clip_fingerprints=checkpoint.get("SEDDataModule", {}).get("fingerprints", {}),
            finished_epochs=checkpoint.get("epoch", -1) + 1,
        )
    except KeyError as error:
        raise ValueError(f"{path} lacks the entry {error}") from error
    except (AttributeError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"cannot use {path}: {error}") from error


def load_checkpoint(path: Path) -> Any:
    """Load any file of `torch.save` that is intact and holds only tensors and plain values."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no checkpoint {path}")
    with path.open("rb") as file:
        # Before version 2.6, torch can run code from its older formats in spite of weights_only.
        if file.read(len(_ZIP_SIGNATURE)) != _ZIP_SIGNATURE:
            raise ValueError(f"{path} is not a checkpoint, or is damaged: it is not a zip archive")
        try:
            if name := zipfile.ZipFile(file).testzip():  # torch does not verify the checksums
                raise zipfile.BadZipFile(f"the checksum of {name} does not match")
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise ValueError(
                f"{path} is not a checkpoint, or holds more than tensors and plain values"
            ) from error
        except Exception as error:  # the type of error depends on where the damage is
            raise ValueError(f"{path} is not a checkpoint, or is damaged: {error!r}") from error

"""Settings of stored runs whose values in the shipped configs have changed since a release."""

import copy
import logging
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from sed_aug.training.stored_model import ADDED_CRNN_OPTIONS, read_model

_OF_THE_WEIGHTS = (*(f"model.{name}" for name in ADDED_CRNN_OPTIONS), "features.step.span")
_OF_THE_TRAINING = ("aug.dcase2023", "aug.filteraug_sed")
_ABSENT = object()

log = logging.getLogger("sed_aug")


def keep_earlier_settings(config: DictConfig, resumed: Path | None = None) -> DictConfig:
    """`config` with the values of the checkpoint that is resumed, or that `checkpoint=` names.

    The command that trained a model thus goes on building that model. Values on the command line
    stay as they are typed, so that a real change is still refused.
    """
    path = resumed or config.get("checkpoint")
    if path is None:
        return config
    stored, kept = OmegaConf.create(read_model(str(path)).settings), copy.deepcopy(config)
    for key in (*_OF_THE_WEIGHTS, *(_OF_THE_TRAINING if resumed else ())):
        earlier, shipped = _value(stored, key), _value(config, key)
        if earlier is _ABSENT or shipped is _ABSENT or earlier == shipped:
            continue
        OmegaConf.update(kept, key, earlier, merge=False, force_add=True)
        for typed in _typed_keys():
            if f"{typed}.".startswith(f"{key}.") and _value(config, typed) is not _ABSENT:
                OmegaConf.update(kept, typed, _value(config, typed), merge=False, force_add=True)
        if _value(kept, key) != shipped:
            log.info("Keeping %s as in %s: %s", key, path, earlier)
    return kept


def _value(config: DictConfig, key: str) -> Any:
    return OmegaConf.select(config, key, default=_ABSENT)


def _typed_keys() -> list[str]:
    overrides = HydraConfig.get().overrides.task if HydraConfig.initialized() else []
    return [override.partition("=")[0].lstrip("+") for override in overrides]

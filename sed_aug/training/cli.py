"""The command line of the training recipe."""

import os
import sys

import hydra
from hydra.errors import CompactHydraException, InstantiationException, MissingConfigException
from omegaconf import DictConfig
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from sed_aug.configured import CONFIGS, config_names, unknown_name
from sed_aug.training.chains import register_chains


class SetupError(Exception):
    """A fault in the settings or the data, found before training."""


@hydra.main(config_path=f"pkg://{CONFIGS}", config_name="train", version_base="1.3")
def _train(config: DictConfig) -> float:
    # Imported late, so that --help and a misspelt name need not wait for Lightning.
    from sed_aug.training.run import Run

    try:
        run = Run(config)
    except (
        ValueError,
        TypeError,
        OSError,
        InstantiationException,
        OmegaConfBaseException,
    ) as error:
        raise SetupError(_setup_message(error)) from error
    return run.train_and_test()


def main() -> None:
    """Trains and scores a detector. HYDRA_FULL_ERROR=1 adds a traceback to users' errors."""
    register_chains()
    wants_traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise, so that the messages can be ours
    try:
        _train()
    except (SetupError, CompactHydraException) as error:
        if wants_traceback:
            raise
        missing = isinstance(error, MissingConfigException) and _missing_message(error)
        sys.exit(f"Error: {missing or error}")
    finally:
        if not wants_traceback:
            del os.environ["HYDRA_FULL_ERROR"]


def _setup_message(error: BaseException) -> str:
    if isinstance(error, InstantiationException) and error.__cause__ is not None:
        return _setup_message(error.__cause__)
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} has no value: add {error.full_key}=... to the command"
    return str(error)


def _missing_message(error: MissingConfigException) -> str | None:
    group, _, name = (error.missing_cfg_file or "").rpartition("/")
    known = sorted(error.options or config_names(group))
    return unknown_name(group, name, known) if group and known else None

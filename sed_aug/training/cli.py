"""The command line of the training recipe."""

import os
import sys

import hydra
from hydra.errors import CompactHydraException, InstantiationException, MissingConfigException
from omegaconf import DictConfig
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from sed_aug.configured import CONFIGS, config_names, unknown_name
from sed_aug.training.chains import for_swept_chains, register_chains


class RunError(Exception):
    """A fault in the settings or the data, for which a traceback would be of no help."""


@hydra.main(config_path=f"pkg://{CONFIGS}", config_name="train", version_base="1.3")
def _train(config: DictConfig) -> float:
    # Imported late, so that --help and a misspelt name need not wait for Lightning.
    from lightning.fabric.utilities.exceptions import MisconfigurationException

    from sed_aug.training.run import Run

    faults = ValueError, TypeError, InstantiationException, OmegaConfBaseException
    try:
        try:
            run = Run(config)
        except faults as error:
            raise RunError(_setup_message(error)) from error
        return run.train_and_test()
    except (MisconfigurationException, FloatingPointError) as error:
        raise RunError(str(error)) from error


def main() -> None:
    """Trains and scores a detector. HYDRA_FULL_ERROR=1 adds a traceback to users' errors."""
    register_chains()
    sys.argv[1:] = for_swept_chains(sys.argv[1:])
    wants_traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise, so that the messages can be ours
    try:
        _train()
    except (RunError, CompactHydraException, OSError) as error:
        if wants_traceback:
            raise
        missing = isinstance(error, MissingConfigException) and _missing_message(error)
        sys.exit(f"Error: {missing or error}")
    finally:
        if not wants_traceback:
            del os.environ["HYDRA_FULL_ERROR"]


def _setup_message(error: BaseException) -> str:
    notes = getattr(error, "__notes__", ())
    while isinstance(error, InstantiationException) and error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} has no value: add {error.full_key}=... to the command"
    return "\n".join([str(error), *notes])


def _missing_message(error: MissingConfigException) -> str | None:
    group, _, name = (error.missing_cfg_file or "").rpartition("/")
    known = sorted(error.options or config_names(group))
    return unknown_name(group, name, known) if group and known else None

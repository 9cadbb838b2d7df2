"""How this process was started: with which overrides, as which rank, and whether in a sweep."""

import os
import sys
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

_RANK_VARIABLES = (
    *("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"),
    *("OMPI_COMM_WORLD_RANK", "JSM_NAMESPACE_RANK"),
)
_FILES_OF_A_SWEEP = "multirun.yaml", "optimization_results.yaml"


class KeepEarlierSweep(Callback):
    """Stops a sweep before Hydra overwrites the files of an earlier one."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        folder = Path(str(config.hydra.sweep.dir))
        is_taken = any((folder / name).exists() for name in _FILES_OF_A_SWEEP)
        if is_taken and not (config.get("resume") or config.get("overwrite")):
            # Hydra turns a callback's exceptions into warnings.
            sys.exit(
                f"Error: {folder} holds an earlier sweep: choose another hydra.sweep.dir, or add "
                "resume=true to add to it or overwrite=true to replace its runs"
            )


def hydra_files(config: DictConfig) -> dict[str, str]:
    """What Hydra would write before a run can refuse its folder, if the config did not stop it."""
    hydra = HydraConfig.get()
    if hydra.output_subdir is not None:
        return {}
    contents = {"config": config, "hydra": {"hydra": hydra}, "overrides": hydra.overrides.task}
    return {f".hydra/{name}.yaml": OmegaConf.to_yaml(each) for name, each in contents.items()}


def typed_keys() -> list[str]:
    """The keys of the overrides on the command line."""
    overrides = HydraConfig.get().overrides.task if HydraConfig.initialized() else []
    return [override.partition("=")[0].lstrip("+") for override in overrides]


def is_sweep() -> bool:
    return HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN


def is_later_rank() -> bool:
    """Whether Lightning, torchrun or a cluster started this process as a rank above 0."""
    return any(os.environ.get(name, "0") not in ("", "0") for name in _RANK_VARIABLES)


def without_own_files(arguments: list[str]) -> list[str]:
    """Hydra's arguments for a rank above 0, which then makes no dated folder and no log.

    It learns the first rank's folder when the checkpoints are set up.
    """
    if not is_later_rank():
        return arguments
    os.environ.setdefault("SED_AUG_RUN_DIR", ".")
    # Hydra wants its overrides in one stretch.
    first = next((at for at, each in enumerate(arguments) if "=" in each and each[0] != "-"), 0)
    quiet = ["hydra.output_subdir=null", "hydra/job_logging=disabled"]
    return [*arguments[:first], *quiet, *arguments[first:]]

"""How this process was started: as one of several ranks, or as a run of a sweep."""

import os

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

_RANK_VARIABLES = "RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"


def is_sweep() -> bool:
    return HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN


def is_later_rank() -> bool:
    """Whether torchrun, SLURM or Lightning started this process as a rank above 0."""
    return any(os.environ.get(name, "0") not in ("", "0") for name in _RANK_VARIABLES)


def without_own_files(arguments: list[str]) -> list[str]:
    """Hydra's arguments for a rank above 0, which then makes no dated folder and no log.

    It learns the first rank's folder when the checkpoints are set up.
    """
    if not is_later_rank():
        return arguments
    os.environ["SED_AUG_RUN_DIR"] = "."
    # Hydra wants its overrides in one stretch.
    first = next((at for at, each in enumerate(arguments) if "=" in each and each[0] != "-"), 0)
    quiet = ["hydra.output_subdir=null", "hydra/job_logging=disabled"]
    return [*arguments[:first], *quiet, *arguments[first:]]

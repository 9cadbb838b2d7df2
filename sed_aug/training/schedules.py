"""Factors from 0 to 1, as functions of the share of the training that is done."""

import math

_RAMP_STEEPNESS = 5  # as in Laine and Aila's temporal ensembling, and the DCASE baseline


def ramp(done: float, warm_up: float) -> float:
    """Rises as a Gaussian over the share `warm_up`, and then stays."""
    return math.exp(-_RAMP_STEEPNESS * (1 - done / warm_up) ** 2) if done < warm_up else 1.0


def cosine(done: float, warm_up: float) -> float:
    """Rises in a line over the share `warm_up`, under a half cosine that ends at 0."""
    rise = done / warm_up if done < warm_up else 1.0
    return rise * (1 + math.cos(math.pi * min(done, 1))) / 2


SCHEDULES = {"cosine": cosine, "ramp": ramp}

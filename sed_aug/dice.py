"""Random numbers for a batch: one for each clip, or one shared by all."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

PER_CHOICES = ("clip", "batch")
_SIDES: tuple[Literal["left"], Literal["right"]] = ("left", "right")


def generator(rng: np.random.Generator | None) -> np.random.Generator:
    """`rng`, or a new generator seeded from torch's global one."""
    if rng is None:
        return np.random.default_rng(int(torch.randint(2**63 - 1, (), device="cpu")))
    if not isinstance(rng, np.random.Generator):
        raise TypeError(f"rng must be a numpy.random.Generator, got {type(rng).__name__}")
    return rng


@dataclass(frozen=True, eq=False)
class Dice:
    """Draws CPU tensors with a row for each clip. `shared` makes all rows the same.

    `chosen` (B,) marks the clips that the augmentation is to change.
    """

    rng: np.random.Generator
    chosen: Tensor
    shared: bool = False

    @classmethod
    def for_all(cls, clips: int, rng: np.random.Generator | None) -> Dice:
        return cls(generator(rng), torch.from_numpy(np.ones(clips, bool)))

    def narrowed(self, p: float, per: str) -> Dice:
        """Dice that keep each chosen clip with chance `p`."""
        dice = Dice(self.rng, self.chosen, self.shared or per == "batch")
        if p == 1:
            return dice
        lucky = self.rng.random(dice._count) < p
        return Dice(self.rng, torch.from_numpy(self.chosen.numpy() & lucky), dice.shared)

    def uniform(self, low: float = 0.0, high: float = 1.0, *shape: int) -> Tensor:
        return self._rows(self.rng.uniform(low, high, (self._count, *shape)).astype(np.float32))

    def normal(self, std: float) -> Tensor:
        return self._rows(self.rng.normal(0.0, std, self._count).astype(np.float32))

    def beta(self, alpha: float, beta: float) -> Tensor:
        return self._rows(self.rng.beta(alpha, beta, self._count).astype(np.float32))

    def integers(self, low: int, high: int) -> Tensor:
        """From `low` to `high`, both included."""
        return self._rows(self.rng.integers(low, high, self._count, endpoint=True))

    def partners(self, groups: Tensor | None) -> tuple[Tensor, Tensor]:
        """Another clip of its group for each clip, and the chosen clips that have one.

        Each group is shuffled into a ring, so that every clip is a partner exactly once.
        """
        chosen = self.chosen.numpy()
        order = self.rng.permutation(len(chosen))
        following = np.arange(1, len(chosen) + 1)
        if groups is None:
            following[-1] = 0
        else:
            ids = groups.cpu().numpy()
            order = order[np.argsort(ids[order], kind="stable")]
            ring_start, ring_end = (ids[order].searchsorted(ids[order], side) for side in _SIDES)
            following = np.where(following < ring_end, following, ring_start)
        partners = np.empty_like(order)
        partners[order] = order[following]
        paired = chosen & (partners != np.arange(len(chosen)))
        return torch.from_numpy(partners), torch.from_numpy(paired)

    @property
    def _count(self) -> int:
        return 1 if self.shared else self.chosen.shape[0]

    def _rows(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values.repeat(len(self.chosen), axis=0) if self.shared else values)

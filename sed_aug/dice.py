"""Random numbers for a batch: one for each clip, or one shared by all."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

PER_CHOICES = ("clip", "batch")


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
        return cls(generator(rng), torch.ones(clips, dtype=torch.bool, device="cpu"))

    def narrowed(self, p: float, per: str) -> Dice:
        """Dice that keep each chosen clip with chance `p`."""
        dice = Dice(self.rng, self.chosen, self.shared or per == "batch")
        lucky = dice._rows(self.rng.random(dice._count) < p)
        return Dice(self.rng, self.chosen & lucky, dice.shared)

    def uniform(self, low: float = 0.0, high: float = 1.0, *shape: int) -> Tensor:
        return self._rows(self.rng.uniform(low, high, (self._count, *shape))).float()

    def normal(self, std: float) -> Tensor:
        return self._rows(self.rng.normal(0.0, std, self._count)).float()

    def beta(self, alpha: float, beta: float) -> Tensor:
        return self._rows(self.rng.beta(alpha, beta, self._count)).float()

    def integers(self, low: int, high: int) -> Tensor:
        """From `low` to `high`, both included."""
        return self._rows(self.rng.integers(low, high, self._count, endpoint=True))

    def partners(self, groups: Tensor | None) -> tuple[Tensor, Tensor]:
        """Another clip of its group for each clip, and the chosen clips that have one.

        Each group is shuffled into a ring, so that every clip is a partner exactly once.
        """
        clips = np.arange(len(self.chosen))
        ids = np.zeros_like(clips) if groups is None else groups.cpu().numpy()
        order = np.lexsort((self.rng.random(len(clips)), ids))
        ring_start = np.searchsorted(ids[order], ids[order], side="left")
        ring_end = np.searchsorted(ids[order], ids[order], side="right")
        partners = np.empty_like(clips)
        partners[order] = order[np.where(clips + 1 < ring_end, clips + 1, ring_start)]
        return torch.from_numpy(partners), self.chosen & torch.from_numpy(partners != clips)

    @property
    def _count(self) -> int:
        return 1 if self.shared else len(self.chosen)

    def _rows(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values.repeat(len(self.chosen), axis=0) if self.shared else values)

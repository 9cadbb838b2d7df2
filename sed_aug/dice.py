"""Random numbers for a batch: one for each clip, or one shared by all."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sed_aug import arguments

# A number, or a schedule: a function of the epoch, or values at some epochs to interpolate.
Chance = float | Mapping[int, float] | Callable[[int], float]

PER_CHOICES = ("clip", "batch", "batch_chance")
_SIDES: tuple[Literal["left"], Literal["right"]] = ("left", "right")


def generator(rng: np.random.Generator | None) -> np.random.Generator:
    """`rng`, or a new generator seeded from torch's global one."""
    if rng is None:
        return np.random.default_rng(int(torch.randint(2**63 - 1, (), device="cpu")))
    if not isinstance(rng, np.random.Generator):
        raise TypeError(f"rng must be a numpy.random.Generator, got {type(rng).__name__}")
    return rng


def check_chance(p: Chance) -> Chance:
    if isinstance(p, Mapping) and p:
        points = {arguments.integer("an epoch of p", at, low=0): value for at, value in p.items()}
        return {epoch: arguments.number("p", points[epoch], 0, 1) for epoch in sorted(points)}
    return p if callable(p) else arguments.number("p", p, 0, 1)


def _chance_at(p: Chance, epoch: int | None) -> float:
    if isinstance(p, int | float):
        return p
    if epoch is None:
        raise ValueError("p is scheduled over epochs, so pass epoch=, as the callbacks do")
    if isinstance(p, Mapping):
        return float(np.interp(epoch, list(p), list(p.values())))
    return arguments.number(f"p at epoch {epoch}", p(epoch), 0, 1)


class Dice(NamedTuple):
    """Draws CPU tensors with a row for each clip."""

    rng: np.random.Generator
    chosen: Tensor  # (B,): the clips that the augmentation is to change
    shared: bool = False  # all rows are the same
    eligible: np.ndarray | None = None  # (B,): the clips that can be mixed, if not all
    epoch: int | None = None
    spectral_rng: np.random.Generator | None = None
    labels_only: bool = False  # spectral steps are left out, because there are no features yet

    @classmethod
    def for_all(
        cls,
        clips: int,
        rng: np.random.Generator | None,
        epoch: int | None = None,
        spectral_rng: np.random.Generator | None = None,
    ) -> Dice:
        chosen = torch.from_numpy(np.ones(clips, bool))
        return cls(generator(rng), chosen, epoch=epoch, spectral_rng=spectral_rng)

    def narrowed(self, p: Chance, per: str) -> Dice:
        """Dice that keep each chosen clip with chance `p`."""
        dice = self._replace(shared=True) if per == "batch" else self
        chance = _chance_at(p, self.epoch)
        coins = 1 if per == "batch_chance" else dice._count
        return dice if chance == 1 else dice.among(self.rng.random(coins) < chance)

    def among(self, clips: np.ndarray) -> Dice:
        return self._replace(chosen=torch.from_numpy(self.chosen.numpy() & clips))

    def confined_to(self, clips: np.ndarray) -> Dice:
        """Dice that neither choose the other clips nor take them as partners."""
        eligible = clips if self.eligible is None else clips & self.eligible
        return self.among(clips)._replace(eligible=eligible)

    def spectral(self) -> Dice:
        """Dice for draws that leave labels alone, which two views need not share."""
        return self if self.spectral_rng is None else self._replace(rng=self.spectral_rng)

    def uniform(self, low: float = 0.0, high: float = 1.0, *shape: int) -> Tensor:
        return self._rows(self.rng.uniform(low, high, (self._count, *shape)).astype(np.float32))

    def normal(self, std: float) -> Tensor:
        return self._rows(self.rng.normal(0.0, std, self._count).astype(np.float32))

    def beta(self, alpha: float, beta: float) -> Tensor:
        return self._rows(self.rng.beta(alpha, beta, self._count).astype(np.float32))

    def integers(self, low: int, high: int, *shape: int) -> Tensor:
        """From `low` to `high`, both included."""
        return self._rows(self.rng.integers(low, high, (self._count, *shape), endpoint=True))

    def partners(self, groups: Tensor | None) -> tuple[Tensor, Tensor]:
        """Another clip of its group for each clip, and the chosen clips that have one.

        Each group is shuffled into a ring, so that every clip is a partner exactly once.
        """
        chosen = self.chosen.numpy()
        order = self.rng.permutation(len(chosen))
        following = np.arange(1, len(chosen) + 1)
        if groups is None and self.eligible is None:
            following[-1] = 0
        else:
            ids = np.zeros_like(order) if groups is None else groups.cpu().numpy().astype(np.int64)
            ids = ids if self.eligible is None else np.where(self.eligible, ids, ids.min() - 1)
            order = order[np.argsort(ids[order], kind="stable")]
            ring_start, ring_end = (ids[order].searchsorted(ids[order], side) for side in _SIDES)
            following = np.where(following < ring_end, following, ring_start)
        partners = np.empty_like(order)
        partners[order] = order[following]
        paired = chosen & (partners != np.arange(len(chosen)))
        if self.eligible is not None:
            paired &= self.eligible
        return torch.from_numpy(partners), torch.from_numpy(paired)

    @property
    def _count(self) -> int:
        return 1 if self.shared else self.chosen.shape[0]

    def _rows(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values.repeat(len(self.chosen), axis=0) if self.shared else values)

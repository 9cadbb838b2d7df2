"""Random numbers for a batch: one value for each clip, or one value that all clips use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.primitives.arrays import Array, library, stable_argsort, to_int, to_tensors, where

# A number, or a schedule: a function of the epoch, or values at some epochs to interpolate.
Probability = float | Mapping[int, float] | Callable[[int], float]

PER_CHOICES = ("clip", "batch", "batch_chance")


def as_generator(rng: np.random.Generator | None) -> np.random.Generator:
    """Return `rng`, or a new generator that is seeded from torch's global generator."""
    if rng is None:
        return np.random.default_rng(int(torch.randint(2**63 - 1, (), device="cpu")))
    if not isinstance(rng, np.random.Generator):
        raise TypeError(f"rng must be a numpy.random.Generator, got {type(rng).__name__}")
    return rng


def check_probability(p: Probability) -> Probability:
    if isinstance(p, Mapping) and p:
        points = {arguments.integer("an epoch of p", at, low=0): value for at, value in p.items()}
        return {epoch: arguments.number("p", points[epoch], 0, 1) for epoch in sorted(points)}
    return p if callable(p) else arguments.number("p", p, 0, 1)


def _probability_at(p: Probability, epoch: int | None) -> float:
    if isinstance(p, int | float):
        return p
    if epoch is None:
        raise ValueError("p is scheduled over epochs, so pass epoch=, as the callbacks do")
    if isinstance(p, Mapping):
        return float(np.interp(epoch, list(p), list(p.values())))
    return arguments.number(f"p at epoch {epoch}", p(epoch), 0, 1)


class BatchRNG(NamedTuple):
    """The source of random numbers that `Augmentation.draw` receives.

    Its methods return CPU tensors with one row for each clip. With `per="batch"`, all rows are
    equal. You do not create one yourself, except to test a `draw` method.

    Args:
        generator: The numpy generator that the numbers come from.
        chosen: (B,) True for the clips that the augmentation must change, according to its `p`.
        shared: Whether all clips get the same values.
        eligible: (B,) True for the clips that may be mixed. None means all.
        epoch: The current epoch, for a scheduled probability.
        spectral_generator: Replaces `generator` in the steps that do not move labels.
        labels_only: Whether those steps are skipped, because the features do not exist yet.

    Examples:
        >>> import numpy as np
        >>> from sed_aug import BatchRNG
        >>> rng = BatchRNG.for_all(4, np.random.default_rng(0))
        >>> rng.uniform(-6, 6, 64).shape  # 64 values for each of 4 clips
        torch.Size([4, 64])
    """

    generator: np.random.Generator
    chosen: Tensor
    shared: bool = False
    eligible: np.ndarray | None = None
    epoch: int | None = None
    spectral_generator: np.random.Generator | None = None
    labels_only: bool = False

    @classmethod
    def for_all(
        cls,
        clips: int,
        rng: np.random.Generator | None,
        epoch: int | None = None,
        spectral_rng: np.random.Generator | None = None,
    ) -> BatchRNG:
        """Return a BatchRNG in which all `clips` are chosen."""
        chosen = torch.from_numpy(np.ones(clips, bool))
        return cls(as_generator(rng), chosen, epoch=epoch, spectral_generator=spectral_rng)

    def choose_with_probability(self, p: Probability, per: str) -> BatchRNG:
        """Keep each chosen clip with probability `p`."""
        rng = self._replace(shared=True) if per == "batch" else self
        probability = _probability_at(p, self.epoch)
        if probability == 1:
            return rng
        decisions = 1 if per == "batch_chance" else rng._distinct_rows
        return rng.choose_among(self.generator.random(decisions) < probability)

    def choose_among(self, clips: np.ndarray) -> BatchRNG:
        """Keep only those chosen clips where the mask `clips` (B,) is true."""
        return self._replace(chosen=torch.from_numpy(self.chosen.numpy() & clips))

    def restrict_to(self, clips: np.ndarray) -> BatchRNG:
        """Like `choose_among`, but the other clips are not taken as mixing partners either."""
        eligible = clips if self.eligible is None else clips & self.eligible
        return self.choose_among(clips)._replace(eligible=eligible)

    def spectral(self) -> BatchRNG:
        """Return the source for draws that do not move labels, in which aligned views differ."""
        if self.spectral_generator is None:
            return self
        return self._replace(generator=self.spectral_generator)

    def uniform(self, low: float = 0.0, high: float = 1.0, *shape: int) -> Tensor:
        """Draw (B, *shape) values uniformly between `low` and `high`."""
        values = self.generator.uniform(low, high, (self._distinct_rows, *shape))
        return self._to_rows(values.astype(np.float32))

    def normal(self, std: float) -> Tensor:
        """Draw (B,) values from a normal distribution with mean 0."""
        values = self.generator.normal(0.0, std, self._distinct_rows)
        return self._to_rows(values.astype(np.float32))

    def beta(self, alpha: float, beta: float) -> Tensor:
        """Draw (B,) values from a beta distribution."""
        values = self.generator.beta(alpha, beta, self._distinct_rows)
        return self._to_rows(values.astype(np.float32))

    def integers(self, low: int, high: int, *shape: int) -> Tensor:
        """Draw (B, *shape) integers from `low` to `high`, both included."""
        size = self._distinct_rows, *shape
        return self._to_rows(self.generator.integers(low, high, size, endpoint=True))

    def partners(self, groups: Tensor | None, *, on_device: bool = False) -> tuple[Tensor, Tensor]:
        """Draw a mixing partner for each clip, from the other clips of its group.

        Each group is shuffled into a ring, so that every clip is a partner exactly once.

        Returns:
            The partners' row numbers (B,), and a mask (B,) of the chosen clips that have one.
            They are on the CPU, which has to wait if `groups` is on a GPU. With `on_device`, they
            are computed where `groups` is.
        """
        clips = len(self.chosen)
        order, rows = self.generator.permutation(clips), np.arange(clips)
        eligible = np.ones(clips, bool) if self.eligible is None else self.eligible
        chosen = self.chosen.numpy() & eligible
        if groups is None and self.eligible is None:
            following = (rows + 1) % clips
        else:
            ids = np.zeros_like(order) if groups is None else groups if on_device else groups.cpu()
            ids, order, rows, eligible, chosen = _in_one_place(ids, order, rows, eligible, chosen)
            ids = where(eligible, to_int(ids), to_int(ids).min() - 1)
            order = order[stable_argsort(ids[order])]
            search = partial(library(ids).searchsorted, ids[order], ids[order])
            following = where(rows + 1 < search(side="right"), rows + 1, search(side="left"))
        partners = order[following][stable_argsort(order)]
        return _as_tensor(partners), _as_tensor(chosen & (partners != rows))

    def possible_partners(self, groups: Tensor | None) -> Tensor:
        """Return a mask (B, B) of the other clips that each may mix with, on the groups' device."""
        allowed = ~np.eye(len(self.chosen), dtype=bool)
        if self.eligible is not None:
            allowed &= self.eligible & self.eligible[:, None]
        if groups is not None:
            ids, allowed = _in_one_place(groups, allowed)
            allowed = allowed & (ids == ids[:, None])
        return _as_tensor(allowed)

    @property
    def _distinct_rows(self) -> int:
        return 1 if self.shared else self.chosen.shape[0]

    def _to_rows(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values.repeat(len(self.chosen), axis=0) if self.shared else values)


def _in_one_place(groups: Array, *arrays: np.ndarray) -> tuple[Array, ...]:
    """Return all in numpy, unless the groups are on a GPU, where reading them would wait."""
    if isinstance(groups, Tensor) and not groups.is_cpu:
        return groups, *to_tensors(arrays, groups.device)
    return groups.numpy() if isinstance(groups, Tensor) else groups, *arrays


def _as_tensor(array: Array) -> Tensor:
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array

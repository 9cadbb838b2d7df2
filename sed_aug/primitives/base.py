"""What a draw is made of: primitives, and chains of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from sed_aug.batch import Batch


@dataclass(frozen=True, eq=False)
class Primitive(ABC):
    """One drawn operation, applied to the clips where `chosen` (B,) is true.

    It holds no data and no absolute positions, so it can be drawn before the steps ahead of it
    have run, and replayed on any batch with as many clips.
    """

    chosen: Tensor

    @property
    def moves_labels(self) -> bool:
        return False

    @property
    def mixes(self) -> bool:
        """Whether a clip takes on the labels of another."""
        return False

    def outline(self, batch: Batch) -> Batch:
        """A batch with the shapes and scale of the result, and any values."""
        return batch

    def move_streams(self, batch: Batch) -> Batch:
        """At least what `run` does to everything but the signal."""
        return self.run(batch) if self.moves_labels else batch

    def lengths_after(self, lengths: Tensor) -> Tensor:
        return lengths

    @abstractmethod
    def check(self, batch: Batch) -> None:
        """Raises if it cannot serve the batch, whichever clips were chosen."""

    @abstractmethod
    def run(self, batch: Batch) -> Batch:
        """The definition, in plain torch, for a primitive on the batch's device."""


class Chain(tuple["Params", ...]):
    """The params of several augmentations, in order."""


Params = Primitive | Chain


def check_partners(partners: Tensor) -> None:
    """The kernels would read outside the batch."""
    rows = partners.tolist()
    if min(rows) < 0 or max(rows) >= len(rows):
        raise ValueError(f"partners must be from 0 to {len(rows) - 1}, got {rows}")


def flatten(params: Params) -> Iterator[Primitive]:
    if isinstance(params, Primitive):
        yield params
    elif isinstance(params, Chain):
        for step in params:
            yield from flatten(step)
    else:
        raise TypeError(f"params must come from sample(), got {type(params).__name__}")

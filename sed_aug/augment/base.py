"""What every augmentation has in common."""

from abc import ABC, abstractmethod
from typing import final

import numpy as np
from torch import nn

from sed_aug import arguments
from sed_aug.batch import Batch
from sed_aug.dice import PER_CHOICES, Dice
from sed_aug.primitives import Chain, Params
from sed_aug.primitives.execute import checked_steps, execute


class Augmentation(nn.Module, ABC):
    """Draws primitives, which then move all streams of a batch. Subclasses write `draw`.

    Args:
        p: each clip's chance of being changed.
        per: "clip" draws for each clip, "batch" once for all of them.
    """

    def __init__(self, p: float = 1.0, per: str = "clip") -> None:
        super().__init__()
        self.p = arguments.number("p", p, 0, 1)
        self.per = arguments.choice("per", per, PER_CHOICES)

    @abstractmethod
    def draw(self, batch: Batch, dice: Dice) -> Params:
        """Primitives for the clips in `dice.chosen`. Looks at shapes only, never at values."""

    @final
    def sample(self, batch: Batch, rng: np.random.Generator | None = None) -> Params:
        """One draw for `transform`. Without `rng`, `torch.manual_seed` decides."""
        clips = _checked(batch).clips
        return self._sample(batch, Dice.for_all(clips, rng)) if self.training else Chain()

    @final
    def transform(self, batch: Batch, params: Params, *, backend: str = "auto") -> Batch:
        """A new Batch with the draw applied. Streams that it leaves alone are not copied.

        `backend` is "torch", "numba" or "cupy". "auto" takes numba for CPU tensors that need no
        gradient, and torch for all others.
        """
        return execute(batch, checked_steps(_checked(batch), params), backend)

    def forward(
        self, batch: Batch, rng: np.random.Generator | None = None, *, backend: str = "auto"
    ) -> Batch:
        return self.transform(batch, self.sample(batch, rng), backend=backend)

    def _sample(self, batch: Batch, dice: Dice) -> Params:
        return self.draw(batch, dice.narrowed(self.p, self.per)) if self.training else Chain()

    def extra_repr(self) -> str:
        settings = {k: v for k, v in vars(self).items() if k != "training" and k[0] != "_"}
        return ", ".join(f"{name}={value!r}" for name, value in settings.items())


def check_augmentation(name: str, value: object) -> Augmentation:
    if not isinstance(value, Augmentation):
        raise TypeError(f"{name} must be an Augmentation, got {value!r}")
    return value


def _checked(batch: Batch) -> Batch:
    if not isinstance(batch, Batch):
        raise TypeError(f"batch must be a Batch(features=...), got {type(batch).__name__}")
    return batch

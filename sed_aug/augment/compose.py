"""Augmentations one after another, and side by side."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor, nn

from sed_aug import arguments
from sed_aug.augment.base import Augmentation, check_augmentation
from sed_aug.batch import Batch
from sed_aug.dice import Dice
from sed_aug.primitives import Chain


class Compose(Augmentation):
    """Applies `augmentations` in order. Its params hold one entry for each.

    `p` is a clip's chance of entering the chain; `per="batch"` holds for every step.
    """

    def __init__(
        self, augmentations: Iterable[Augmentation], *, p: float = 1.0, per: str = "clip"
    ) -> None:
        super().__init__(p, per)
        self.augmentations = nn.ModuleList(
            check_augmentation(f"augmentations[{index}]", step)
            for index, step in enumerate(augmentations)
        )

    def draw(self, batch: Batch, dice: Dice) -> Chain:
        steps = (check_augmentation("each step", step) for step in self.augmentations)
        return Chain(step._sample(batch, dice) for step in steps)


class Views(nn.Module):
    """`n` independently augmented batches that share no memory, for student and teacher."""

    def __init__(self, aug: Augmentation, n: int = 2) -> None:
        super().__init__()
        self.aug = check_augmentation("aug", aug)
        self.n = arguments.integer("n", n, low=1)

    def forward(self, batch: Batch, rng: np.random.Generator | None = None) -> tuple[Batch, ...]:
        return tuple(self.aug(batch, rng).map_tensors(Tensor.clone) for _ in range(self.n))

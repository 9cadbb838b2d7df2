"""The callback that runs an augmentation."""

import warnings
from typing import Any

import numpy as np

from sed_aug.augment.base import Augmentation, check_augmentation
from sed_aug.callbacks.hook import BatchCallback
from sed_aug.callbacks.layout import Keys, Layout
from sed_aug.primitives.base import flatten
from sed_aug.scale import Scale


class AugmentCallback(BatchCallback):
    """Augments every training batch before `training_step` receives it.

    Args:
        augmentation: any augmentation or `Compose`.
        keys: for each Batch field, its position, key or attribute name in the batch, or a tuple
            of them for a nested entry, or None to ignore it. Fields that go by their Batch name
            need no entry. "extra_strong.NAME" and its like add further streams.
        scale: the features' scale, unless the batch carries it.
    """

    def __init__(
        self, augmentation: Augmentation, keys: Keys | None = None, scale: Scale | str | None = None
    ) -> None:
        super().__init__()
        self.augmentation = check_augmentation("augmentation", augmentation)
        self._layout = Layout(keys, scale)

    def change(self, batch: Any, rng: np.random.Generator) -> Any:
        paths = self._layout.locate(batch)
        streams = self._layout.read(batch, paths)
        params = self.augmentation.sample(streams, rng)
        left_behind = self._layout.possible_labels(batch, paths, streams)
        if left_behind and any(step.moves_labels for step in flatten(params)):
            warnings.warn(
                f"{type(self).__name__} moves the features, but knows of no labels to move with "
                f"them. If {left_behind} holds some, pass keys={{'strong': {left_behind[0]!r}}} "
                "or 'weak'; otherwise keys={'strong': None}.",
                stacklevel=1,
            )
        augmented = self.augmentation.transform(streams, params)
        return self._layout.write(batch, paths, streams, augmented)

"""The callback that runs an augmentation."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sed_aug import arguments
from sed_aug.augment.base import Augmentation, check_augmentation
from sed_aug.batch import Batch
from sed_aug.callbacks.containers import Path
from sed_aug.callbacks.hook import BatchCallback
from sed_aug.callbacks.layout import Keys, Layout, write
from sed_aug.primitives import Primitive
from sed_aug.primitives.execute import BACKENDS, checked_steps, execute
from sed_aug.scale import Scale


class AugmentCallback(BatchCallback):
    """Augments every training batch before `training_step` receives it.

    Callbacks that follow one another with the same keys run as one chain.

    Args:
        augmentation: any augmentation or `Compose`.
        keys: for each Batch field, its position, key or attribute name in the batch, or a tuple
            of them for a nested entry, or None to ignore it. Fields that go by their Batch name
            need no entry. "extra_strong.NAME" and its like add further streams.
        scale: the features' scale, unless the batch carries it.
        backend: as for `Augmentation.transform`.
    """

    def __init__(
        self,
        augmentation: Augmentation,
        keys: Keys | None = None,
        scale: Scale | str | None = None,
        *,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.augmentation = check_augmentation("augmentation", augmentation)
        self.backend = arguments.choice("backend", backend, BACKENDS)
        self._layout = Layout(keys, scale)

    @staticmethod
    def change(turns: Sequence[tuple[AugmentCallback, np.random.Generator]], batch: Any) -> Any:
        waiting: _Waiting | None = None
        for callback, rng in turns:
            own = callback._read(batch)
            if waiting is not None and not waiting.can_take(own):
                batch, waiting = waiting.applied_to(batch), None
                own = callback._read(batch)
            waiting = waiting or own
            waiting.take(own, callback._draw(batch, own, rng))
        return batch if waiting is None else waiting.applied_to(batch)

    def _read(self, batch: Any) -> _Waiting:
        paths = self._layout.locate(batch)
        return _Waiting(paths, self._layout.read(batch, paths), self.backend)

    def _draw(self, batch: Any, own: _Waiting, rng: np.random.Generator) -> list[Primitive]:
        steps = checked_steps(own.streams, self.augmentation.sample(own.streams, rng))
        left_behind = self._layout.possible_labels(batch, own.paths, own.streams)
        if left_behind and any(step.moves_labels for step in steps):
            warnings.warn(
                f"{type(self).__name__} moves the features, but knows of no labels to move with "
                f"them. If {left_behind} holds some, pass keys={{'strong': {left_behind[0]!r}}} "
                "or 'weak'; otherwise keys={'strong': None}.",
                stacklevel=1,
            )
        return steps


@dataclass
class _Waiting:
    """Streams of a batch, and the steps that have been drawn for them but not yet run."""

    paths: dict[str, Path]
    streams: Batch
    backend: str
    steps: list[Primitive] = field(default_factory=list)

    def can_take(self, other: _Waiting) -> bool:
        one, another = self.streams.scale, other.streams.scale
        agree = (
            "scale" in self.paths
            or one is None
            or another is None
            or one is another
            or one == another
        )
        return (self.paths, self.backend) == (other.paths, other.backend) and agree

    def take(self, other: _Waiting, steps: list[Primitive]) -> None:
        self.steps += steps
        self.streams.scale = self.streams.scale or other.streams.scale

    def applied_to(self, batch: Any) -> Any:
        return write(
            batch, self.paths, self.streams, execute(self.streams, self.steps, self.backend)
        )

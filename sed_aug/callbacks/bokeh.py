"""The callback that blurs images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sed_aug.callbacks.containers import entries, read, replaced
from sed_aug.callbacks.hook import BatchCallback
from sed_aug.callbacks.layout import Keys, locate, parse_keys
from sed_aug.vision import RandomBokeh

_FIELDS = ("images", "depth")


class BokehCallback(BatchCallback):
    """Applies `RandomBokeh`, whose arguments it takes, to the images of every training batch.

    Args:
        keys: where "images" and "depth" are in the batch, unless they go by those names.
            `{"depth": None}` blurs evenly, with no map.
    """

    def __init__(self, *args: Any, keys: Keys | None = None, **kwargs: Any) -> None:
        super().__init__()
        self.augmentation = RandomBokeh(*args, **kwargs)
        self._given = parse_keys(keys, _FIELDS)

    @staticmethod
    def change(turns: Sequence[tuple["BokehCallback", np.random.Generator]], batch: Any) -> Any:
        for callback, rng in turns:
            batch = callback._blurred(batch, rng)
        return batch

    def _blurred(self, batch: Any, rng: np.random.Generator) -> Any:
        paths = locate(batch, self._given, _FIELDS)
        for name in _FIELDS:
            if name not in paths and (name == "images" or name not in self._given):
                raise ValueError(
                    f"found no {name} in the batch's {type(batch).__name__}, which has "
                    f"{list(entries(batch))}: pass keys, as in {{'images': 0, 'depth': 1}}"
                )
        depth = read(batch, paths["depth"]) if "depth" in paths else None
        blurred = self.augmentation(read(batch, paths["images"]), depth, rng)
        return replaced(batch, paths["images"], blurred)

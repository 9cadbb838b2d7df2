"""The callback that blurs images."""

from collections.abc import Sequence
from typing import Any

from sed_aug.augmenter.containers import Keys, entries, locate, parse_keys, read, replaced
from sed_aug.callbacks.hook import BatchCallback, Turn
from sed_aug.callbacks.signatures import forwards_to
from sed_aug.vision import RandomBokeh

_FIELDS = ("images", "depth")


class BokehCallback(BatchCallback):
    """Applies `RandomBokeh`, whose arguments it takes, to the images of every training batch.

    Args:
        keys: where "images" and "depth" are in the batch, unless they go by those names.
            `{"depth": None}` blurs evenly, with no map.
    """

    @forwards_to(RandomBokeh)
    def __init__(self, *args: Any, keys: Keys | None = None, **kwargs: Any) -> None:
        super().__init__()
        self.augmentation = RandomBokeh(*args, **kwargs)
        self._given = parse_keys(keys, _FIELDS)

    @staticmethod
    def change(turns: Sequence[Turn], batch: Any) -> Any:
        for turn in turns:
            batch = turn.callback._blurred(batch, turn)
        return batch

    def _blurred(self, batch: Any, turn: Turn) -> Any:
        paths = locate(batch, self._given, _FIELDS)
        for name in _FIELDS:
            if name not in paths and (name == "images" or name not in self._given):
                raise ValueError(
                    f"found no {name} in the batch's {type(batch).__name__}, which has "
                    f"{list(entries(batch))}: pass keys, as in {{'images': 0, 'depth': 1}}"
                )
        depth = read(batch, paths["depth"]) if "depth" in paths else None
        blurred = self.augmentation(read(batch, paths["images"]), depth, turn.rng, epoch=turn.epoch)
        return replaced(batch, paths["images"], blurred)

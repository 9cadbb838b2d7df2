"""Cropping and stretching along time and frequency."""

from sed_aug import arguments
from sed_aug.augment.base import Augmentation
from sed_aug.batch import Batch
from sed_aug.dice import Dice
from sed_aug.primitives import Fill, Remap, Window, check_fill


class RandomResizeCrop(Augmentation):
    """Cuts a random window out of a silent canvas around each clip, and resizes it back.

    Features are resized bicubically with aligned corners; labels and embeddings follow time.

    Args:
        virtual_crop_scale: the canvas, in multiples of the (bands, valid frames).
        freq_scale, time_scale: the smallest and largest window, in the same multiples.
        fill: a number or "mean" in place of silence.
    """

    def __init__(
        self,
        virtual_crop_scale: tuple[float, float] = (1.0, 1.5),
        freq_scale: tuple[float, float] = (0.6, 1.0),
        time_scale: tuple[float, float] = (0.6, 1.5),
        *,
        fill: Fill = None,
        p: float = 1.0,
        per: str = "clip",
    ) -> None:
        super().__init__(p, per)
        self.virtual_crop_scale = tuple(
            arguments.number("virtual_crop_scale", factor, low=1)
            for factor in arguments.pair("virtual_crop_scale", virtual_crop_scale)
        )
        self.freq_scale = arguments.interval("freq_scale", freq_scale)
        self.time_scale = arguments.interval("time_scale", time_scale)
        arguments.positive("freq_scale", self.freq_scale[0])
        arguments.positive("time_scale", self.time_scale[0])
        self.fill = check_fill(fill)

    def draw(self, batch: Batch, dice: Dice) -> Remap:
        batch.require_features("RandomResizeCrop")
        if self.fill is None:
            # Even with nothing to silence: linear features must be kept from turning negative.
            batch.require_scale("RandomResizeCrop")
        frequency = _window(dice, self.freq_scale, self.virtual_crop_scale[0])
        time = _window(dice, self.time_scale, self.virtual_crop_scale[1])
        return Remap(dice.chosen, time, frequency, self.fill)


def _window(dice: Dice, widths: tuple[float, float], canvas: float) -> Window | None:
    if canvas == 1 and widths[0] >= 1:
        return None
    return Window(dice.uniform(*widths), dice.uniform(), canvas)

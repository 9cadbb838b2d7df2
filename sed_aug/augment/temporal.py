"""Shifts and masks in time."""

from sed_aug import arguments
from sed_aug.augment.base import Augmentation
from sed_aug.batch import Batch
from sed_aug.dice import Dice
from sed_aug.primitives import Erase, Fill, Remap, Roll, check_fill


class FrameShift(Augmentation):
    """Rolls each clip within its valid length, by whole label frames.

    Args:
        std: deviation of the normal draw, as a share of the valid length.
    """

    def __init__(self, std: float = 0.125, *, p: float = 1.0, per: str = "clip") -> None:
        super().__init__(p, per)
        self.std = arguments.number("std", std, low=0)

    def draw(self, batch: Batch, dice: Dice) -> Remap:
        return Remap(dice.chosen, time=Roll(dice.normal(self.std), batch.label_frames))


class TimeMask(Augmentation):
    """Silences one span of each clip, and zeroes it in labels and embeddings.

    Args:
        ratio: the span's smallest and largest share of the valid length.
        fill: a number or "mean" in place of silence.
    """

    def __init__(
        self,
        ratio: tuple[float, float] = (0.05, 0.2),
        *,
        fill: Fill = None,
        p: float = 1.0,
        per: str = "clip",
    ) -> None:
        super().__init__(p, per)
        self.ratio = arguments.interval("ratio", ratio, 0, 1)
        self.fill = check_fill(fill)

    def draw(self, batch: Batch, dice: Dice) -> Remap:
        span = Erase(dice.uniform(*self.ratio), dice.uniform(), batch.label_frames)
        return Remap(dice.chosen, time=span, fill=self.fill)

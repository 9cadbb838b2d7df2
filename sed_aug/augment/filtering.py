"""Random frequency responses."""

import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.augment.base import Augmentation
from sed_aug.batch import Batch
from sed_aug.dice import Dice
from sed_aug.primitives import BandGain


class FilterAugment(Augmentation):
    """Splits the bins into random bands and gives them random gains, in true decibels.

    Args:
        db_range: the lowest and highest gain.
        n_bands: the fewest and most bands.
        min_bandwidth: the fewest bins in a band, lowered where the bins do not allow it.
        kind: "linear" interpolates between gains at the band edges; "step" has one for each band.
    """

    def __init__(
        self,
        db_range: tuple[float, float] = (-6, 6),
        n_bands: tuple[int, int] = (3, 5),
        min_bandwidth: int = 6,
        kind: str = "linear",
        *,
        p: float = 1.0,
        per: str = "clip",
    ) -> None:
        super().__init__(p, per)
        self.db_range = arguments.interval("db_range", db_range)
        self.n_bands = arguments.integer_interval("n_bands", n_bands, low=1)
        self.min_bandwidth = arguments.integer("min_bandwidth", min_bandwidth, low=1)
        self.kind = arguments.choice("kind", kind, ("linear", "step"))

    def draw(self, batch: Batch, dice: Dice) -> BandGain:
        bins = batch.require_features("FilterAugment").shape[-2]
        edges = self._edges(dice, bins)
        gains = dice.uniform(*self.db_range, edges.shape[1])
        positions = torch.arange(bins, device="cpu").repeat(batch.clips, 1)
        band = torch.searchsorted(edges, positions, right=True) - 1
        db = gains.gather(1, band)
        if self.kind == "linear":
            # The last edge's gain belongs to the top bin.
            low, high = edges.gather(1, band), edges.gather(1, band + 1).clamp(max=bins - 1)
            along = (positions - low).float() / (high - low).clamp(min=1)
            db = db.lerp(gains.gather(1, band + 1), along)
        return BandGain(dice.chosen, db)

    def _edges(self, dice: Dice, bins: int) -> Tensor:
        """(B, most bands + 1): each band's first bin, then `bins` for all that remain."""
        most = min(self.n_bands[1], bins)
        bands = dice.integers(*self.n_bands).clamp(max=bins)[:, None]
        width = (bins // bands).clamp(max=self.min_bandwidth)
        spare = bins - bands * width
        index = torch.arange(most + 1, device="cpu")
        cuts = (dice.uniform(0, 1, most + 1) * (spare + 1)).long().minimum(spare)
        cuts = torch.where(index < bands, cuts, spare) * (index > 0)
        return (cuts.sort().values + index * width).clamp(max=bins)

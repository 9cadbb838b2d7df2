"""Augmentations that add sounds from other clips of the batch, and unite the labels."""

import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.augment.base import Augmentation
from sed_aug.batch import Batch
from sed_aug.limits import MAX_ADDED_SOUNDS, MAX_SNR_DB
from sed_aug.primitives.overlay import Overlay
from sed_aug.primitives.picking import CHOICES, PickEvents
from sed_aug.rng import BatchRNG, Probability
from sed_aug.torch_compat import to_device


class EventPaste(Augmentation):
    """Copies labelled events from other clips of the group, and adds them at random times.

    The events are the rows of `events` or, without that field, the runs of frames in `strong` that
    are at least 0.5. If an event has frequency bounds, only its bands are copied. The labels of
    everything that is copied are added, including other events that overlap the chosen one. A clip
    does not change if no other clip of its group has an event. Features need a `scale`.

    Paper: Ghiasi et al. 2021, ["Simple Copy-Paste is a Strong Data Augmentation Method for Instance
    Segmentation"](https://arxiv.org/abs/2012.07177).

    Args:
        count: The smallest and largest number of events that a clip gets, both included.
        snr_db: The lowest and highest ratio of the event's mean power to the clip's, in dB. Both
            are measured in the bands that are copied. The event keeps its own level if the clip is
            silent, or if those bands lie more than 60 dB below the clip's whole power.
        fade: The length of the fade at each end, as a fraction of the event, up to 0.5.
        favour_rare: If true, every class in the batch is equally likely to be copied. Otherwise
            every event is.
        p: The probability that a clip is changed, or a schedule of it over epochs.
        per: "clip", "batch" or "batch_chance", as for `Augmentation`.

    Shape:
        Features (B, F, T) or (B, C, F, T), or a waveform (B, N) or (B, C, N). Shapes are kept.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch, EventPaste
        >>> strong = torch.zeros(2, 1, 16)
        >>> strong[0, 0, 4:7] = 1
        >>> out = EventPaste(count=(1, 1))(Batch(torch.randn(2, 8, 64), "db", strong=strong))
        >>> out.strong.sum((1, 2))  # The second clip has got the event of the first.
        tensor([3., 3.])
    """

    def __init__(
        self,
        count: tuple[int, int] = (1, 2),
        snr_db: tuple[float, float] = (0, 12),
        fade: float = 0.02,
        favour_rare: bool = False,
        *,
        p: Probability = 1.0,
        per: str = "clip",
    ) -> None:
        super().__init__(p, per)
        self.count = arguments.integer_interval("count", count, 1, MAX_ADDED_SOUNDS)
        self.snr_db = arguments.interval("snr_db", snr_db, -MAX_SNR_DB, MAX_SNR_DB)
        self.fade = arguments.number("fade", fade, 0, 0.5)
        self.favour_rare = arguments.flag("favour_rare", favour_rare)

    def draw(self, batch: Batch, rng: BatchRNG) -> PickEvents:
        allowed, most = rng.possible_partners(batch.groups), self.count[1]
        used, choices = _draw_layers(rng, self.count), rng.integers(0, CHOICES - 1, most, 3)
        # The primitive takes the clip's ratio to the event.
        snr_db = -rng.uniform(*self.snr_db, most)
        chosen = to_device(rng.chosen, allowed.device) & allowed.any(1)
        return PickEvents(chosen, allowed, used, choices, snr_db, self.fade, self.favour_rare)


class MixAtSNR(Augmentation):
    """Adds other clips of the group to each clip, more quietly, and unites their labels.

    Each added clip is rolled in time by its own random offset. The clip itself keeps its level, and
    the result is as long as the longest of the clips. Features need a `scale`, and are added as
    energies. In a small group, a clip gets only as many others as there are.

    Paper: Snyder et al. 2018, "X-Vectors: Robust DNN Embeddings for Speaker Recognition", adds
    other speakers in this way, but without their labels.

    Args:
        count: The smallest and largest number of clips that are added, both included.
        snr_db: The lowest and highest ratio of the clip's mean power to that of each added clip, in
            dB. A silent clip gets the others unchanged.
        p: The probability that a clip is changed, or a schedule of it over epochs.
        per: "clip", "batch" or "batch_chance", as for `Augmentation`.

    Shape:
        Features (B, F, T) or (B, C, F, T), or a waveform (B, N) or (B, C, N). Shapes are kept.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch, MixAtSNR
        >>> batch = Batch(torch.ones(2, 1, 1), "power", weak=torch.eye(2))
        >>> out = MixAtSNR(snr_db=(10, 10))(batch)
        >>> out.features.flatten(), out.weak.flatten()
        (tensor([1.1000, 1.1000]), tensor([1., 1., 1., 1.]))
    """

    def __init__(
        self,
        count: tuple[int, int] = (1, 3),
        snr_db: tuple[float, float] = (3, 30),
        *,
        p: Probability = 1.0,
        per: str = "clip",
    ) -> None:
        super().__init__(p, per)
        self.count = arguments.integer_interval("count", count, 1, MAX_ADDED_SOUNDS)
        self.snr_db = arguments.interval("snr_db", snr_db, -MAX_SNR_DB, MAX_SNR_DB)

    def draw(self, batch: Batch, rng: BatchRNG) -> Overlay:
        (partners, chosen), most = rng.partners(batch.groups, on_device=True), self.count[1]
        # The partners form rings, so following a ring gives different clips until it closes.
        ring = [partners]
        while len(ring) < most:
            ring.append(partners[ring[-1]])
        sources = torch.stack(ring, 1)
        rows = torch.arange(batch.clips, device=sources.device)[:, None]
        is_open = (sources == rows).cumsum(1) == 0
        used = to_device(_draw_layers(rng, self.count), sources.device) & is_open
        shifts, snr_db = rng.uniform(0, 1, most), rng.uniform(*self.snr_db, most)
        return Overlay(chosen, sources, used, shifts, snr_db, batch.label_frames)


def _draw_layers(rng: BatchRNG, count: tuple[int, int]) -> Tensor:
    """Return (B, largest count), of which the first few entries in each row are true."""
    return torch.arange(count[1], device="cpu") < rng.integers(*count, 1)

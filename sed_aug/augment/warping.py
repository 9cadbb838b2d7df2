"""Shifting, stretching and cropping along time and frequency."""

from sed_aug import arguments
from sed_aug.augment.base import Augmentation
from sed_aug.batch import Batch
from sed_aug.primitives import Fill, Params, Remap, Roll, Stretch, Warp, Window, check_fill
from sed_aug.primitives.axis_maps import PinnedWarp, Slide
from sed_aug.primitives.lengths import with_new_lengths
from sed_aug.rng import BatchRNG, Probability

MAX_WARP = 0.25
_MAX_SHIFT_STD = 1000  # Shifts wrap around, so they are already uniform far below this.


class FrameShift(Augmentation):
    """Rolls each clip in time by a random number of whole label frames.

    What leaves one end of the clip's valid part returns at the other end. Frame labels and
    embeddings roll with the clip, and weak labels do not change.

    Args:
        std: The standard deviation of the normally distributed shift, as a fraction of the clip's
            valid length.
        p: The probability that a clip is changed, or a schedule of it over epochs.
        per: "clip", "batch" or "batch_chance", as for `Augmentation`.

    Shape:
        Features (B, F, T) or (B, C, F, T), or a waveform (B, N) or (B, C, N). Shapes are kept.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch, FrameShift
        >>> strong = (torch.arange(16) < 4).float().expand(2, 1, 16)
        >>> out = FrameShift(std=0.25)(Batch(strong.repeat_interleave(4, -1), strong=strong))
        >>> out.features[..., ::4].equal(out.strong)  # The labels have moved with the sound.
        True
    """

    def __init__(self, std: float = 0.125, *, p: Probability = 1.0, per: str = "clip") -> None:
        super().__init__(p, per)
        self.std = arguments.number("std", std, 0, _MAX_SHIFT_STD)

    def draw(self, batch: Batch, rng: BatchRNG) -> Remap:
        return Remap(rng.chosen, time=Roll(rng.normal(self.std), batch.label_frames))


class WaveformShift(FrameShift):
    """Rolls each waveform in time, as `FrameShift` does for features.

    In a chain, it runs before the front end.

    Args:
        std: The standard deviation of the normally distributed shift, as a fraction of the clip's
            valid length.
        p: The probability that a clip is changed, or a schedule of it over epochs.
        per: "clip", "batch" or "batch_chance", as for `Augmentation`.

    Shape:
        A waveform (B, N) or (B, C, N). Every stream keeps its shape.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch, WaveformShift
        >>> strong = (torch.arange(10) < 3).float().expand(2, 1, 10)
        >>> batch = Batch(waveform=strong[:, 0].repeat_interleave(160, -1), strong=strong)
        >>> out = WaveformShift()(batch)
        >>> out.waveform[:, ::160].equal(out.strong[:, 0])
        True
    """

    domain = "waveform"


class TimeWarp(Augmentation):
    """Moves one random moment of each clip, and keeps both ends in place.

    Time is stretched on one side of that moment and compressed on the other. Features are
    interpolated linearly. Frame labels and embeddings follow.

    Paper: Park et al. 2019, ["SpecAugment: A Simple Data Augmentation Method for Automatic Speech
    Recognition"](https://arxiv.org/abs/1904.08779).

    Args:
        max_shift: The largest distance that the moment moves, as a fraction of the clip's valid
            length. It is at most 0.25.
        p: The probability that a clip is changed, or a schedule of it over epochs.
        per: "clip", "batch" or "batch_chance", as for `Augmentation`.

    Shape:
        Features (B, F, T) or (B, C, F, T). Every stream keeps its shape.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch, TimeWarp
        >>> ramp = torch.arange(100.0).expand(2, 8, 100)
        >>> out = TimeWarp(max_shift=0.05)(Batch(ramp, "db"))
        >>> bool((out.features - ramp).abs().max() < 5.5)
        True
    """

    domain = "features"

    def __init__(self, max_shift: float = 0.05, *, p: Probability = 1.0, per: str = "clip") -> None:
        super().__init__(p, per)
        self.max_shift = arguments.number("max_shift", max_shift, 0, MAX_WARP)

    def draw(self, batch: Batch, rng: BatchRNG) -> Remap:
        return draw_warp(rng, self.max_shift)


def draw_warp(rng: BatchRNG, max_shift: float) -> Remap:
    # The margin ensures that neither side is compressed to less than half its length.
    moment = rng.uniform(2 * max_shift, 1 - 2 * max_shift)
    return Remap(rng.chosen, time=Warp(moment, moment + rng.uniform(-max_shift, max_shift)))


class RandomResizeCrop(Augmentation):
    """Crops a random window from each clip, and resizes it to the clip's size.

    The clip is first centred on a larger, silent canvas, so the window can reach past its edges.
    Features are resized bicubically with aligned corners. Frame labels and embeddings follow the
    time axis.

    Paper: Niizumi et al. 2021, ["BYOL for Audio: Self-Supervised Learning for General-Purpose
    Audio Representation"](https://arxiv.org/abs/2103.06695).

    Args:
        virtual_crop_scale: The size of the canvas, as multiples of the clip's number of bands and
            of its valid length.
        freq_scale: The smallest and largest height of the window, as multiples of the number of
            bands.
        time_scale: The smallest and largest width of the window, as multiples of the valid length.
        fill: A number or "mean" to use in place of silence.
        p: The probability that a clip is changed, or a schedule of it over epochs.
        per: "clip", "batch" or "batch_chance", as for `Augmentation`.

    Shape:
        Features (B, F, T) or (B, C, F, T). Every stream keeps its shape.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch, RandomResizeCrop
        >>> batch = Batch(torch.randn(2, 16, 64), "db", strong=torch.ones(2, 3, 16))
        >>> RandomResizeCrop()(batch).features.shape
        torch.Size([2, 16, 64])
        >>> frequency_only = RandomResizeCrop((1, 1), time_scale=(1, 1))
        >>> frequency_only(batch).strong.equal(batch.strong)
        True
    """

    domain = "features"
    moves_bands = True

    def __init__(
        self,
        virtual_crop_scale: tuple[float, float] = (1.0, 1.5),
        freq_scale: tuple[float, float] = (0.6, 1.0),
        time_scale: tuple[float, float] = (0.6, 1.5),
        *,
        fill: Fill = None,
        p: Probability = 1.0,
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

    def draw(self, batch: Batch, rng: BatchRNG) -> Remap:
        if self.fill is None:
            # The scale is needed even without silence, to keep linear features non-negative.
            batch.require_scale("RandomResizeCrop")
        frequency = _draw_window(rng.spectral(), self.freq_scale, self.virtual_crop_scale[0])
        time = _draw_window(rng, self.time_scale, self.virtual_crop_scale[1])
        return Remap(rng.chosen, time, frequency, self.fill)


class TimeStretch(Augmentation):
    """Makes each clip faster or slower, without changing its pitch.

    The clip keeps its start. By default it also keeps its valid length, so a faster clip ends in
    silence and a slower one is cut off. Frame labels and embeddings follow.

    Args:
        rate: The lowest and highest speed, from 0.1 to 10. A speed of 2 is twice as fast.
        keep_length: If false, each clip's valid length follows its speed, and the batch grows if a
            clip needs more room. Nothing is cut off then.
        fill: A number or "mean" to use in place of silence.
        p: The probability that a clip is changed, or a schedule of it over epochs.
        per: "clip", "batch" or "batch_chance", as for `Augmentation`.

    Shape:
        Features (B, F, T) or (B, C, F, T). Shapes change only with `keep_length=False`.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch, TimeStretch
        >>> batch = Batch(torch.ones(1, 8, 32), "power", strong=torch.ones(1, 1, 8))
        >>> TimeStretch(rate=(2, 2))(batch).strong
        tensor([[[1., 1., 1., 1., 0., 0., 0., 0.]]])
    """

    domain = "features"

    def __init__(
        self,
        rate: tuple[float, float] = (0.8, 1.2),
        *,
        keep_length: bool = True,
        fill: Fill = None,
        p: Probability = 1.0,
        per: str = "clip",
    ) -> None:
        super().__init__(p, per)
        self.rate = arguments.interval("rate", rate, 0.1, 10)
        self.keep_length = arguments.flag("keep_length", keep_length)
        self.fill = check_fill(fill)

    def draw(self, batch: Batch, rng: BatchRNG) -> Params:
        speeds = rng.uniform(*self.rate)
        step = Remap(rng.chosen, time=Stretch(speeds), fill=self.fill)
        return step if self.keep_length else with_new_lengths(step, speeds, batch, self.fill)


class FrequencyShift(Augmentation):
    """Moves each clip up or down by a random number of whole bands.

    The bands that become empty are filled with silence. Labels stay, unless the boxes in `events`
    show that all bands of a sound are gone.

    Args:
        max_bands: The largest shift in either direction, in bands.
        fill: A number or "mean" to use in place of silence.
        p: The probability that a clip is changed, or a schedule of it over epochs.
        per: "clip", "batch" or "batch_chance", as for `Augmentation`.

    Shape:
        Features (B, F, T) or (B, C, F, T). Every stream keeps its shape.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch, FrequencyShift
        >>> out = FrequencyShift(max_bands=2)(Batch(torch.ones(4, 16, 10), "power"))
        >>> bool((out.features == 0).sum(1).max() <= 2)  # At most 2 bands are silent.
        True
    """

    domain, spectral = "features", True
    moves_bands = True

    def __init__(
        self, max_bands: int = 4, *, fill: Fill = None, p: Probability = 1.0, per: str = "clip"
    ) -> None:
        super().__init__(p, per)
        self.max_bands = arguments.integer("max_bands", max_bands, low=0)
        self.fill = check_fill(fill)

    def draw(self, batch: Batch, rng: BatchRNG) -> Remap:
        # The half band keeps the canvas from being rounded down to one band less.
        canvas = 1 + (2 * min(self.max_bands, batch.bands - 1) + 0.5) / batch.bands
        window = Slide(rng.uniform(1, 1), rng.uniform(), canvas)
        return Remap(rng.chosen, frequency=window, fill=self.fill)


class VTLP(Augmentation):
    """Warps the frequency axis, as if the sound came from a larger or a smaller animal or speaker.

    The name stands for vocal tract length perturbation. The positions of the lower bands are
    multiplied by a factor, and the upper bands are compressed or stretched to make up for that. The
    lowest and the highest band stay as they are. Labels do not change.

    Paper: Jaitly and Hinton 2013, "Vocal Tract Length Perturbation (VTLP) improves speech
    recognition".

    Args:
        factor: The smallest and largest factor, from 0.5 to 2. Above 1, sounds move up.
        boundary: The fraction of the bands, from 0.05 to 0.95, up to which the factor applies.
        p: The probability that a clip is changed, or a schedule of it over epochs.
        per: "clip", "batch" or "batch_chance", as for `Augmentation`.

    Shape:
        Features (B, F, T) or (B, C, F, T). Every stream keeps its shape.

    Examples:
        >>> import torch
        >>> from sed_aug import VTLP, Batch
        >>> bands = torch.arange(7.0).view(1, 7, 1)
        >>> VTLP(factor=(2, 2), boundary=2 / 3)(Batch(bands, "db")).features.flatten()
        tensor([0.0000, 0.5000, 1.0000, 1.5000, 2.0000, 4.0000, 6.0000])
    """

    domain, spectral = "features", True
    moves_bands = True

    def __init__(
        self,
        factor: tuple[float, float] = (0.9, 1.1),
        boundary: float = 0.8,
        *,
        p: Probability = 1.0,
        per: str = "clip",
    ) -> None:
        super().__init__(p, per)
        self.factor = arguments.interval("factor", factor, 0.5, 2)
        self.boundary = arguments.number("boundary", boundary, 0.05, 0.95)

    def draw(self, batch: Batch, rng: BatchRNG) -> Remap:
        factor = rng.uniform(*self.factor)
        target = self.boundary * factor.clamp(max=1)
        return Remap(rng.chosen, frequency=PinnedWarp(target / factor, target))


def _draw_window(rng: BatchRNG, widths: tuple[float, float], canvas: float) -> Window | None:
    if canvas == 1 and widths[0] >= 1:
        return None
    return Window(rng.uniform(*widths), rng.uniform(), canvas)

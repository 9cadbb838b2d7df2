"""Draws the spectrogram of a clip, with one detection marked in it."""

from pathlib import Path

import numpy as np
from scipy.signal import spectrogram

from sed_aug.pictures import style
from sed_aug.pictures.spectrogram import Ruler, choose_colour_scale, draw_spectrogram

_FRAMES = 700
_MIN_FFT = 128


class DetectionPicture:
    """Keeps one figure for all clips, because making its axes takes longer than drawing."""

    def __init__(self, max_hertz: float) -> None:
        self._max_hertz = max_hertz
        self._figure = style.make_page(7, 3.2)
        self._axes = style.add_panel(self._figure, 0.6, 0.35, 6.25, 2.4)
        self._axes.set_xlabel("seconds in the recording", size=style.SMALL, labelpad=2)
        self._axes.set_ylabel("kHz", size=style.SMALL, labelpad=2)
        self._axes.ticklabel_format(style="plain", useOffset=False)

    def save(
        self,
        path: Path,
        samples: np.ndarray,
        rate: int,
        start: float,
        span: tuple[float, float],
        captions: tuple[str, str],
    ) -> None:
        """`samples` begin at `start`, and `span` is the detection."""
        axes, end = self._axes, start + len(samples) / rate
        top = min(self._max_hertz, rate / 2)
        # This length blurs time and frequency by a similar number of pixels.
        size = 2 ** round(np.log2(rate * np.sqrt((end - start) / top / 5)))
        size = max(int(size), _MIN_FFT)
        hop = int(np.clip(len(samples) // _FRAMES, 1, size // 2))
        padded = np.pad(samples, size // 2)
        hertz, _, power = spectrogram(padded, rate, "hann", size, size - hop)
        decibels = 10 * np.log10(power[hertz <= top] + 1e-20)
        colours = choose_colour_scale([decibels], in_decibels=True)
        # Most of a field recording is noise, which would fill half of the scale.
        colours.vmin = max(colours.vmin or 0.0, float(np.percentile(decibels, 30)))
        image = draw_spectrogram(axes, decibels, Ruler(), colours)
        image.set_extent((start, end, 0, top / 1000))
        for time in span:
            axes.axvline(time, color="white", linewidth=1, linestyle="--")
        axes.axvspan(*span, 0.97, 1, color=style.SKY)
        axes.set(xlim=(start, end), ylim=(0, top / 1000))
        style.add_caption(axes, captions[0])
        style.add_caption(axes, captions[1], right=True)
        self._figure.savefig(path, pil_kwargs={"compress_level": 1})
        for artist in *axes.images, *axes.lines, *axes.patches, *axes.texts:
            artist.remove()

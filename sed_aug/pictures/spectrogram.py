"""One clip's features as an image."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage

from sed_aug.pictures import style
from sed_aug.pictures.ruler import Ruler

_COLOURS = colormaps["magma"].with_extremes(bad=style.GREEN)  # NaN must not pass for silence
_DEEPEST_DB = 80
_ROUND_HERTZ = [digit * 10**power for digit in (1, 2, 5) for power in range(2, 6)]
_TICK_GAP = 0.17  # inches


def shared_colours(spectrograms: Sequence[np.ndarray], in_decibels: bool) -> Normalize:
    """From the highest value of all down to where one in a hundred is lower."""
    finite = [values[np.isfinite(values)] for values in spectrograms]
    values = np.concatenate(finite) if any(map(len, finite)) else np.zeros(1)
    low, high = float(np.percentile(values, 1)), float(values.max())
    low = max(low, high - _DEEPEST_DB) if in_decibels else low
    return Normalize(low, high if high > low else low + 1)


def draw_spectrogram(axes: Axes, values: np.ndarray, ruler: Ruler, colours: Normalize) -> AxesImage:
    """`values` (F, T) are valid frames only. Band f spans f to f + 1."""
    bands, frames = values.shape
    step, start = ruler.frame_seconds or 1, ruler.first_frame - 0.5
    return axes.imshow(
        np.clip(values, colours.vmin, colours.vmax),  # silence on a linear scale is -inf dB
        _COLOURS,
        colours,
        aspect="auto",
        origin="lower",
        extent=(start * step, (start + max(frames, 1)) * step, 0, bands),
    )


def mark_bands(axes: Axes, ruler: Ruler, inches: float) -> None:
    """Ticks at round frequencies, the roundest first, as far as there is room."""
    axes.set_ylabel("band" if ruler.band_hertz is None else "Hz", size=style.SMALL, labelpad=2)
    if ruler.band_hertz is None:
        return
    hertz, bands = np.asarray(ruler.band_hertz), len(ruler.band_hertz)
    ticks: dict[int, float] = {}
    for tick in _ROUND_HERTZ:
        place = float(np.interp(tick, hertz, np.arange(bands) + 0.5, np.nan, np.nan))
        crowded = any(abs(place - other) < _TICK_GAP * bands / inches for other in ticks.values())
        if not (np.isnan(place) or crowded):
            ticks[tick] = place
    axes.set_yticks(list(ticks.values()), [str(tick) for tick in ticks])

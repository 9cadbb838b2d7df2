"""The log-mel front end."""

from __future__ import annotations

from typing import Any, overload

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sed_aug import arguments, ops
from sed_aug.features.filters import analysis_window, mel_filters
from sed_aug.features.presets import PRESETS
from sed_aug.ops.convert import as_integers, as_tensor
from sed_aug.ops.sequences import reflect
from sed_aug.scale import Scale

_COMPRESSIONS = ("db", "ln", "whisper", "none")
_LINEAR_SCALES = {1: "amplitude", 2: "power"}


class LogMel(nn.Module):
    """Padded waveforms (B, N) to mel features (B, F, T) and the number of valid frames of each.

    Frames are centred on multiples of `hop_length`. Each clip is reflected at its own ends, so
    its features depend neither on the other clips nor on the padding.

    Args:
        win_length: Samples in the window, `n_fft` unless given.
        f_max: The top of the highest band in Hz, half of `sample_rate` unless given.
        window: "hann", "hamming" or None for rectangular; symmetric unless `periodic`.
        mel_scale: "slaney" or "htk".
        norm: "slaney" gives all bands the same area, None the same height.
        power: The bands sum magnitudes (1) or powers (2).
        compression: The scale of the result: "db", "ln" (of power) or "whisper". None or "none"
            leaves amplitudes or powers, to which the three limits in dB do not apply.
        min_db: The floor, which is what silence becomes.
        max_db: The ceiling.
        top_db: Raises everything to at least this far below the clip's own maximum.
        padding: Zeros appended to each clip. They add `padding // hop_length` frames that are
            computed but do not count as valid.
        drop_last_frame: Leaves out each clip's last frame, as Whisper does.
    """

    _window_bits: Tensor
    _filter_bits: Tensor

    def __init__(
        self,
        sample_rate: int = 16000,
        n_fft: int = 1024,
        win_length: int | None = None,
        hop_length: int = 160,
        n_mels: int = 64,
        f_min: float = 0.0,
        f_max: float | None = None,
        window: str | None = "hann",
        mel_scale: str = "slaney",
        norm: str | None = "slaney",
        power: float = 2,
        *,
        periodic: bool = True,
        compression: str | None = "db",
        min_db: float = -100.0,
        max_db: float | None = None,
        top_db: float | None = None,
        padding: int = 0,
        drop_last_frame: bool = False,
    ) -> None:
        super().__init__()
        self.sample_rate = arguments.integer("sample_rate", sample_rate, low=1)
        self.n_fft = arguments.integer("n_fft", n_fft, low=2)
        win_length = n_fft if win_length is None else win_length
        self.win_length = arguments.integer("win_length", win_length, 1, n_fft)
        self.hop_length = arguments.integer("hop_length", hop_length, low=1)
        self.n_mels = arguments.integer("n_mels", n_mels, low=1)
        self.padding = arguments.integer("padding", padding, low=0)
        self.drop_last_frame = bool(drop_last_frame)

        if arguments.number("power", power) not in _LINEAR_SCALES:
            raise ValueError(f"power must be 1 (magnitude) or 2 (power), got {power}")
        self.power = int(power)
        compression = "none" if compression is None else compression
        linear = arguments.choice("compression", compression, _COMPRESSIONS) == "none"
        self.scale = Scale.of(_LINEAR_SCALES[self.power] if linear else compression)
        # float32 holds powers from about -379 to 385 dB.
        self.min_db = arguments.number("min_db", min_db, -370, 370)
        self.max_db = None if max_db is None else arguments.number("max_db", max_db, low=min_db)
        self.top_db = None if top_db is None else arguments.positive("top_db", top_db)

        weights = analysis_window(window, self.win_length, periodic)
        filters = mel_filters(sample_rate, n_fft, n_mels, f_min, f_max, mel_scale, norm)
        # Kept as the bits of their float32 values: integer buffers move with the module, but
        # `.half()` and `.to(dtype)` do not round them.
        self.register_buffer("_window_bits", weights.view(torch.int32), persistent=False)
        self.register_buffer("_filter_bits", filters.view(torch.int32), persistent=False)

    @classmethod
    def preset(cls, name: str, **overrides: Any) -> LogMel:
        """The front end of a published model, with any arguments replaced by `overrides`."""
        return cls(**{**PRESETS[arguments.choice("preset", name, PRESETS)], **overrides})

    @property
    def window(self) -> Tensor:
        """(win_length,), float32."""
        return self._window_bits.view(torch.float32)

    @property
    def filters(self) -> Tensor:
        """(n_mels, n_fft // 2 + 1), float32."""
        return self._filter_bits.view(torch.float32)

    @overload
    def frame_count(self, samples: int) -> int: ...
    @overload
    def frame_count(self, samples: Tensor) -> Tensor: ...
    def frame_count(self, samples: Any) -> Any:
        """The valid frames of clips that have `samples` samples."""
        if isinstance(samples, Tensor):
            samples = as_integers("samples", samples)
        else:
            samples = arguments.integer("samples", samples, low=0)
        count = self._computed_frames(samples) - self.padding // self.hop_length
        return count * ((samples > 0) & (count > 0))

    def forward(self, waveforms: Tensor, lengths: Any = None) -> tuple[Tensor, Tensor]:
        """float32 features (B, F, T), 0 past each clip's end, and int64 frame lengths (B,).

        `lengths` (B,) counts the valid samples of `waveforms` (B, N); None means all.
        """
        waveforms = self._checked_waveforms(waveforms)
        clips, samples = waveforms.shape
        if lengths is None:
            lengths = torch.full((clips,), samples, device=waveforms.device)
        else:
            lengths = _checked_lengths(lengths, waveforms)
            waveforms = waveforms.where(_first(lengths, samples), 0)

        with torch.autocast(waveforms.device.type, enabled=False):
            mel = self._mel(self._extend(waveforms, lengths))
            own = _first(self._computed_frames(lengths), mel.shape[-1])[:, None]
            features = self._compress(mel, own) if self.scale.is_log else mel
        frames = self._computed_frames(samples)
        return features[..., :frames].where(own[..., :frames], 0), self.frame_count(lengths)

    def extra_repr(self) -> str:
        shown = ("sample_rate", "n_fft", "win_length", "hop_length", "n_mels", "scale")
        return ", ".join(f"{name}={getattr(self, name)}" for name in shown)

    def _computed_frames(self, samples: Any) -> Any:
        """The valid frames and those that `padding` adds."""
        extended = samples + self.padding
        count = (extended - self.n_fft % 2) // self.hop_length + 1 - int(self.drop_last_frame)
        return count * (extended > 0)

    def _checked_waveforms(self, waveforms: Any) -> Tensor:
        checked = as_tensor("waveforms", waveforms)
        if not checked.is_floating_point():
            raise TypeError(f"waveforms must be floats with full scale at 1, got {checked.dtype}")
        if checked.ndim != 2:
            raise ValueError(f"waveforms must have shape (B, N), got {tuple(checked.shape)}")
        if checked.device != self.filters.device:
            raise ValueError(
                f"waveforms are on {checked.device}, but the front end is on {self.filters.device}"
            )
        return checked.float()

    def _extend(self, waveforms: Tensor, lengths: Tensor) -> Tensor:
        """Each clip and its `padding`, between half a frame of reflection at either end."""
        half = self.n_fft // 2
        ends = lengths[:, None] + self.padding
        steps = torch.arange(half, device=waveforms.device).expand(len(ends), -1)
        outside = torch.cat([steps - half, steps + ends], dim=1)
        # The spare sample of an odd n_fft leaves a frame to compute even if there is no audio.
        extended = F.pad(waveforms, (half, self.padding + self.n_fft - half))
        mirrored = extended.gather(1, half + reflect(outside, ends))
        return extended.scatter(1, half + outside, mirrored)

    def _mel(self, extended: Tensor) -> Tensor:
        real, imag = ops.stft(
            extended, self.win_length, self.hop_length, self.n_fft, self.window, center=False
        )
        spectrum = (real * real).addcmul_(imag, imag)
        if self.power == 1:
            # `relu_` changes no value; it stops the root's infinite gradient at silence.
            spectrum = spectrum.relu_().sqrt()
        return self.filters @ spectrum.mT

    def _compress(self, mel: Tensor, own: Tensor) -> Tensor:
        db_per_decade = 20 / self.power
        db = db_per_decade * mel.clamp(min=10 ** (self.min_db / db_per_decade)).log10()
        if self.top_db is not None:
            peak = db.where(own, self.min_db).amax(dim=(1, 2), keepdim=True)
            db = db.maximum(peak - self.top_db)
        return self.scale.from_db(db.clamp(self.min_db, self.max_db))


def _checked_lengths(lengths: Any, waveforms: Tensor) -> Tensor:
    clips, samples = waveforms.shape
    counts = as_integers("lengths", lengths)
    if counts.shape != (clips,):
        raise ValueError(f"lengths must have shape ({clips},), got {tuple(counts.shape)}")
    if not counts.is_cpu:
        # Reading a GPU tensor's values would stall the device.
        return counts.clamp(0, samples).to(waveforms.device)
    if ((counts < 0) | (counts > samples)).any():
        raise ValueError(f"lengths must be from 0 to {samples} samples, got {counts.tolist()}")
    return counts.to(waveforms.device, non_blocking=True)


def _first(counts: Tensor, size: int) -> Tensor:
    """(B, size): True at the first `counts` positions of each row."""
    return torch.arange(size, device=counts.device) < counts[:, None]

"""Augmentations of the waveform: its speed, its background and its room."""

import functools
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

from sed_aug import arguments
from sed_aug.audio.banks import NoiseBank, ResponseBank, SoundBank
from sed_aug.audio.files import AudioPath
from sed_aug.augment.base import Augmentation
from sed_aug.batch import Batch
from sed_aug.primitives import Params
from sed_aug.primitives.lengths import with_new_lengths
from sed_aug.primitives.waveform import PLACES, AddSound, Convolve, Resample
from sed_aug.rng import BatchRNG, Probability


class SpeedChange(Augmentation):
    """Resamples each waveform, which changes both its speed and its pitch.

    By default the clip keeps its valid length, so a faster clip ends in silence and a slower one is
    cut off. Frame labels and embeddings follow.

    Paper: Ko et al. 2015, ["Audio Augmentation for Speech
    Recognition"](https://www.danielpovey.com/files/2015_interspeech_augmentation.pdf).

    Args:
        rate: The lowest and highest speed, from 0.25 to 4. Speeds are drawn in steps of 0.01.
        keep_length: If false, each clip's valid length follows its speed, and the batch grows if a
            clip needs more room. Nothing is cut off then.
        p: The probability that a clip is changed, or a schedule of it over epochs.
        per: "clip", "batch" or "batch_chance", as for `Augmentation`.

    Shape:
        A waveform (B, N) or (B, C, N). Shapes change only with `keep_length=False`.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch, SpeedChange
        >>> batch = Batch(waveform=torch.randn(1, 1600), strong=torch.ones(1, 1, 8))
        >>> SpeedChange(rate=(2, 2))(batch).strong
        tensor([[[1., 1., 1., 1., 0., 0., 0., 0.]]])
    """

    domain = "waveform"

    def __init__(
        self,
        rate: tuple[float, float] = (0.9, 1.1),
        *,
        keep_length: bool = True,
        p: Probability = 1.0,
        per: str = "clip",
    ) -> None:
        super().__init__(p, per)
        self.rate = arguments.interval("rate", rate, 0.25, 4)
        self.keep_length = arguments.flag("keep_length", keep_length)

    def draw(self, batch: Batch, rng: BatchRNG) -> Params:
        slowest, fastest = (round(100 * rate) for rate in self.rate)
        step = Resample.at(rng.chosen, rng.integers(slowest, fastest), batch.sample_rate)
        return step if self.keep_length else with_new_lengths(step, step.time.width, batch)


class BackgroundNoise(Augmentation):
    """Adds a random part of a random audio file to each waveform.

    Stretches of digital silence of 20 ms or more are cut out of the files, and a sound that is
    shorter than the clip is looped. Labels do not change, so the files should not contain any of
    your classes.

    Args:
        folder: A folder of audio files. Subfolders are included, and the files may have any sample
            rate and number of channels.
        snr_db: The lowest and highest ratio of the clip's power to the noise's, in dB. Both are
            measured over the clip's valid samples.
        memory_mb: The memory for files that are kept decoded on the batch's device, in megabytes.
            The files that do not fit are read again for each clip.
        p: The probability that a clip is changed, or a schedule of it over epochs.
        per: "clip", "batch" or "batch_chance", as for `Augmentation`.

    Shape:
        A waveform (B, N) or (B, C, N) with its `sample_rate`. Every stream keeps its shape.

    Examples:
        >>> import pathlib, soundfile, torch
        >>> from sed_aug import BackgroundNoise, Batch
        >>> pathlib.Path("noise").mkdir()
        >>> soundfile.write("noise/rain.wav", torch.rand(16000).numpy() - 0.5, 16000)
        >>> batch = Batch(waveform=torch.ones(2, 8000), sample_rate=16000)
        >>> added = BackgroundNoise("noise", snr_db=(20, 20))(batch).waveform - batch.waveform
        >>> round(added.square().mean().item(), 3)  # 20 dB is a hundredth of the power.
        0.01
    """

    domain = "waveform"
    spectral = True

    def __init__(
        self,
        folder: AudioPath,
        snr_db: tuple[float, float] = (5, 20),
        *,
        memory_mb: float = 500,
        p: Probability = 1.0,
        per: str = "clip",
    ) -> None:
        super().__init__(p, per)
        self.folder = NoiseBank(folder, memory_mb)
        self.snr_db = arguments.interval("snr_db", snr_db)

    def draw(self, batch: Batch, rng: BatchRNG) -> AddSound:
        rate = batch.require_sample_rate(type(self).__name__)
        paths, places = _draw_files(self.folder, rng), rng.integers(0, PLACES - 1)
        read = functools.cache(self.folder.load_excerpt)  # per="batch" gives all clips one part.
        size, device = batch.frames, batch.signal.device
        unused = torch.zeros(1, dtype=torch.float32, device=device).expand(size)
        sounds = tuple(
            read(paths[clip], place, size, rate, device) if clip in paths else unused
            for clip, place in enumerate(places.tolist())
        )
        return AddSound(rng.chosen, sounds, places, rng.uniform(*self.snr_db), rate)


class ImpulseResponse(Augmentation):
    """Adds reverberation, by convolving each waveform with a random impulse response.

    The response's initial delay is removed, so the onsets of the labels stay correct. The clip
    keeps its level. Labels do not change.

    Paper: Ko et al. 2017, "A Study on Data Augmentation of Reverberant Speech for Robust Speech
    Recognition".

    Args:
        folder: A folder of impulse responses at any sample rate. Subfolders are included. Only the
            first channel is used, because an average of channels would act as a comb filter.
        max_seconds: How much of a response is used after its direct path, in seconds.
        memory_mb: The memory for files that are kept decoded on the batch's device, in megabytes.
            The files that do not fit are read again for each clip.
        p: The probability that a clip is changed, or a schedule of it over epochs.
        per: "clip", "batch" or "batch_chance", as for `Augmentation`.

    Shape:
        A waveform (B, N) or (B, C, N) with its `sample_rate`. Every stream keeps its shape.

    Examples:
        >>> import pathlib, soundfile, torch
        >>> from sed_aug import Batch, ImpulseResponse
        >>> pathlib.Path("rooms").mkdir()
        >>> soundfile.write("rooms/echo.wav", [0, 0, 0.8, 0, 0.6], 16000)
        >>> click = Batch(waveform=torch.tensor([[1.0, 0, 0, 0]]), sample_rate=16000)
        >>> ImpulseResponse("rooms")(click).waveform.abs().round(decimals=2)
        tensor([[0.8000, 0.0000, 0.6000, 0.0000]])
    """

    domain = "waveform"
    spectral = True

    def __init__(
        self,
        folder: AudioPath,
        max_seconds: float = 2.0,
        *,
        memory_mb: float = 500,
        p: Probability = 1.0,
        per: str = "clip",
    ) -> None:
        super().__init__(p, per)
        self.max_seconds = arguments.positive("max_seconds", max_seconds)
        self.folder = ResponseBank(folder, memory_mb, self.max_seconds)

    def draw(self, batch: Batch, rng: BatchRNG) -> Convolve:
        rate = batch.require_sample_rate(type(self).__name__)
        paths, device = _draw_files(self.folder, rng), batch.signal.device
        read = {
            path: self.folder.load(path, rate, device) for path in dict.fromkeys(paths.values())
        }
        unused = torch.zeros(1, dtype=torch.float32, device=device)
        responses = [read[paths[clip]] if clip in paths else unused for clip in range(batch.clips)]
        lead = self.folder.count_lead(rate)
        return Convolve(rng.chosen, pad_sequence(responses, batch_first=True), lead, rate)


def _draw_files(folder: SoundBank, rng: BatchRNG) -> dict[int, Path]:
    """Draw a file for each chosen clip."""
    picks = rng.integers(0, len(folder.files) - 1).tolist()
    return {clip: folder.files[picks[clip]] for clip in rng.chosen.nonzero().flatten().tolist()}

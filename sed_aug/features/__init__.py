"""Audio loading and log-mel front ends."""

from sed_aug.features.audio import AUDIO_SUFFIXES, AudioInfo, audio_info, load_audio
from sed_aug.features.front_end import FrontEnd
from sed_aug.features.label_grid import OnLabelGrid
from sed_aug.features.log_mel import LogMel
from sed_aug.features.presets import PRESETS
from sed_aug.features.step_audio import compute_token_num, log_mel_spectrogram, padding_mels

__all__ = [
    "AUDIO_SUFFIXES",
    "PRESETS",
    "AudioInfo",
    "FrontEnd",
    "LogMel",
    "OnLabelGrid",
    "audio_info",
    "compute_token_num",
    "load_audio",
    "log_mel_spectrogram",
    "padding_mels",
]

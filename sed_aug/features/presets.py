"""The front ends of published models, as arguments of `LogMel`."""

from typing import Any

_WHISPER: dict[str, Any] = {
    "sample_rate": 16000,
    "n_fft": 400,
    "hop_length": 160,
    "n_mels": 80,
    "window": "hann",
    "mel_scale": "slaney",
    "norm": "slaney",
    "power": 2,
    "compression": "whisper",
    "min_db": -100.0,
    "top_db": 80.0,
    "drop_last_frame": True,
}

PRESETS: dict[str, dict[str, Any]] = {
    "whisper": _WHISPER,
    "step_audio": {**_WHISPER, "n_mels": 128, "padding": 479},
    "desed": {
        "sample_rate": 16000,
        "n_fft": 2048,
        "hop_length": 256,
        "n_mels": 128,
        "window": "hamming",
        "periodic": False,
        "mel_scale": "htk",
        "norm": None,
        "power": 1,
        "compression": "db",
        "min_db": -50.0,
        "max_db": 80.0,
    },
}

"""Labelled audio, from tables or mixed into scenes, as batches of padded log-mels."""

from typing import TYPE_CHECKING, Any

from sed_aug.data.annotations import (
    detect_format,
    label_file_name,
    read_durations,
    read_events,
    write_events,
)
from sed_aug.data.corpus import Clip, Corpus
from sed_aug.data.microphone import through_microphone
from sed_aug.data.recordings import folder_recordings, labelled_recordings
from sed_aug.data.sampler import ClipSampler
from sed_aug.data.scene_folders import folder_scenes
from sed_aug.data.scenes import SceneMixer
from sed_aug.data.synthetic import synthetic_scenes
from sed_aug.data.withholding import with_fewer_labels

if TYPE_CHECKING:
    from sed_aug.data.datamodule import SEDDataModule

__all__ = [
    "Clip",
    "ClipSampler",
    "Corpus",
    "SEDDataModule",
    "SceneMixer",
    "detect_format",
    "folder_recordings",
    "folder_scenes",
    "label_file_name",
    "labelled_recordings",
    "read_durations",
    "read_events",
    "synthetic_scenes",
    "through_microphone",
    "with_fewer_labels",
    "write_events",
]


def __getattr__(name: str) -> Any:
    # Lightning costs seconds and 300 MB, which reading labels has no use for.
    if name == "SEDDataModule":
        from sed_aug.data.datamodule import SEDDataModule

        return SEDDataModule
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

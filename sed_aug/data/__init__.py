"""Labelled audio, from tables or mixed into scenes, as batches of padded log-mels."""

from sed_aug.data.corpus import Clip, Corpus
from sed_aug.data.datamodule import SEDDataModule
from sed_aug.data.recordings import labelled_recordings
from sed_aug.data.scene_folders import folder_scenes
from sed_aug.data.scenes import SceneMixer
from sed_aug.data.synthetic import synthetic_scenes

__all__ = [
    "Clip",
    "Corpus",
    "SEDDataModule",
    "SceneMixer",
    "folder_scenes",
    "labelled_recordings",
    "synthetic_scenes",
]

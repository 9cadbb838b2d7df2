"""Reading label files, building data sets from them, and loading these in batches."""

from typing import TYPE_CHECKING, Any

from sed_aug.data.annotations.naming import label_file_name
from sed_aug.data.annotations.readers import read_durations
from sed_aug.data.annotations.reading import detect_format, read_events
from sed_aug.data.annotations.writing import write_events
from sed_aug.data.class_folders import class_folder_clips
from sed_aug.data.corpus import Clip, Corpus
from sed_aug.data.recordings import folder_recordings, labelled_recordings
from sed_aug.data.reviews import Verdict, read_verdicts
from sed_aug.data.sampler import ClipSampler
from sed_aug.data.scenes import folder_scenes
from sed_aug.data.synthetic import synthetic_scenes

if TYPE_CHECKING:
    from sed_aug.data.datamodule import SEDDataModule

__all__ = [
    "Clip",
    "ClipSampler",
    "Corpus",
    "SEDDataModule",
    "Verdict",
    "class_folder_clips",
    "detect_format",
    "folder_recordings",
    "folder_scenes",
    "label_file_name",
    "labelled_recordings",
    "read_durations",
    "read_events",
    "read_verdicts",
    "synthetic_scenes",
    "write_events",
]


def __getattr__(name: str) -> Any:
    # Importing Lightning takes seconds and 300 MB, and reading labels does not need it.
    if name == "SEDDataModule":
        from sed_aug.data.datamodule import SEDDataModule

        return SEDDataModule
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

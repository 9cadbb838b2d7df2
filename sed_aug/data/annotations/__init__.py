"""Reading and writing the label files that people keep."""

from sed_aug.data.annotations.naming import FORMATS, label_file_name
from sed_aug.data.annotations.readers import read_durations, read_names
from sed_aug.data.annotations.reading import detect_format, read_events
from sed_aug.data.annotations.writing import write_events

__all__ = [
    "FORMATS",
    "detect_format",
    "label_file_name",
    "read_durations",
    "read_events",
    "read_names",
    "write_events",
]

"""Pictures of clips, labels and results, and audio of augmented features.

The figures are matplotlib `Figure` objects. Call `savefig` to write one to a file.
"""

from sed_aug.pictures.before_after import before_after_figure
from sed_aug.pictures.listen import resynthesise
from sed_aug.pictures.results import confusion_figure, detections_figure, psd_roc_figure
from sed_aug.pictures.spectrogram import Ruler

__all__ = [
    "Ruler",
    "before_after_figure",
    "confusion_figure",
    "detections_figure",
    "psd_roc_figure",
    "resynthesise",
]

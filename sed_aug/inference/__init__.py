"""Using a trained model on recordings of any length, and scoring what it finds."""

from sed_aug.inference.predictor import Predictor

__all__ = ["Predictor"]

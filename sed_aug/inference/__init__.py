"""Runs a trained model on recordings of any length, and scores its predictions."""

from sed_aug.inference.evaluation import evaluate_files
from sed_aug.inference.export import export_onnx
from sed_aug.inference.predictor import Predictor
from sed_aug.inference.streaming import Detection

__all__ = ["Detection", "Predictor", "evaluate_files", "export_onnx"]

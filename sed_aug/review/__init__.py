"""Cutting detections into clips for a listener, and choosing thresholds from the verdicts."""

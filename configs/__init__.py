"""Hydra configs, shipped as `sed_aug.configs`."""

# @package _global_
# What data=folder, tables and class_folders add. Each `auto` is derived from the training split.
defaults:
  - _self_
  - override /features: auto
  - override /model: auto
  - override /trainer: auto

data:
  window_seconds: auto
  batch_size: auto
  balance_classes: auto
  keep_gaps: auto
  keep_in_memory: auto

optim:
  weak_weight: auto

scoring:
  median_seconds: auto
  collar: auto

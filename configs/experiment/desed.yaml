# @package _global_
# The DCASE 2023 task 4 baseline. data.root is the folder that holds audio/, metadata/ and
# dcase_synth/, which the baseline calls data/dcase/dataset.
defaults:
  - override /aug: dcase2023
  - override /features: dcase
  - override /data: desed
  - override /model: dcase
  - override /trainer: default

seed: 42

data:
  quotas: {strong: 12, weak: 12, unlabelled: 24}
  batch_size: 24
  window_seconds: 30
  balance_classes: false
  keep_gaps: false
  keep_in_memory: false
  num_workers: 6

teacher:
  decay: 0.999
  weight: 2.0
  warm_up: 0.25
  scored: student

optim:
  lr: 0.001
  weight_decay: 0.0
  schedule: ramp
  warm_up: 0.25
  weak_weight: 1.0
  weak_on_strong: false

scoring:
  median_seconds: 0.45
  collar: 0.2

trainer:
  max_epochs: 200
  gradient_clip_val: 0.0

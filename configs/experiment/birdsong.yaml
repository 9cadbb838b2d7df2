# @package _global_
# Syllables in whole recordings of a songbird, with label frames of 8 ms. Needs data.root.
defaults:
  - override /data: tables
  - override /features: birdsong
  - override /trainer: default

monitor: event_f1

data:
  keep_gaps: true  # a syllable can be repeated after a pause of 3 ms
  window_seconds: 30
  batch_size: 2
  balance_classes: false
  keep_in_memory: true

model:
  recurrent: lstm
  time_pools: [2, 1, 1, 1]

optim:
  weak_weight: 0.0  # nearly every recording holds every syllable

trainer:
  max_epochs: 12

scoring:
  median_seconds: 0.0  # a filter would close those pauses
  collar: 0.02

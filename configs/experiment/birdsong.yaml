# @package _global_
# Syllables in whole recordings of a songbird, with label frames of 8 ms. Needs data.root.
defaults:
  - override /data: tables
  - override /features: birdsong

monitor: event_f1

data:
  batch_size: 2
  keep_in_memory: true

model:
  time_pools: [2, 1, 1, 1]

trainer:
  max_epochs: 25

scoring:
  median_seconds: 0.024
  collar: 0.02

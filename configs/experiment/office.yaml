# @package _global_
# Office sounds of DCASE 2016 task 2, mixed into scenes. Needs data.root.
defaults:
  - override /data: scenes

data:
  keep_in_memory: true

trainer:
  max_epochs: 65

scoring:
  median_seconds: 0.6

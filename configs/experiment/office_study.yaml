# @package _global_
# The office task as the results page runs it.
defaults:
  - office
  - _self_

# A small, cheap microphone: little bass, a peak at 3 kHz, and little treble.
microphone: [[100, -20], [300, -6], [1000, 0], [3000, 8], [5000, -3], [8000, -15]]

data:
  trim_db: null  # these sounds are already cut to their length

trainer:
  max_epochs: 130
  check_val_every_n_epoch: 5

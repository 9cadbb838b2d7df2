# @package _global_
# The office task as the results page runs it. bfloat16 is quick only where the processor has it.
defaults:
  - office
  - _self_

# A small, cheap capsule: no bass, a peak of presence, and a dull top.
microphone: [[100, -20], [300, -6], [1000, 0], [3000, 8], [5000, -3], [8000, -15]]

data:
  trim_db: null  # these sounds are already cut to their length

trainer:
  max_epochs: 130
  precision: bf16-mixed
  check_val_every_n_epoch: 5

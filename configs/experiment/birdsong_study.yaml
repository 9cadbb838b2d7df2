# @package _global_
# The birdsong task as the results page runs it. bfloat16 is quick only where the processor has it.
defaults:
  - birdsong
  - _self_

trainer:
  max_epochs: 24
  precision: bf16-mixed
  check_val_every_n_epoch: 2

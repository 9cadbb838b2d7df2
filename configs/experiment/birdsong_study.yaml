# @package _global_
# The birdsong task as the results page runs it.
defaults:
  - birdsong
  - _self_

trainer:
  max_epochs: 24
  check_val_every_n_epoch: 2

# @package _global_
# The semi-supervised method of DCASE task 4. Your own data needs data.keep_labels=null.
defaults:
  - override /aug: shift+mixup+filtaug

data:
  keep_labels: {strong: 60, weak: 60}
  quotas: {strong: 4, weak: 4, unlabelled: 8}

teacher:
  decay: 0.99
  weight: 2.0
  warm_up: 0.25
  scored: teacher

trainer:
  max_epochs: 80
  check_val_every_n_epoch: 5

# @package _global_
# The settings of shift+mixup+filtaug. A value on the command line takes one out of the search.
defaults:
  - optuna
  - override /aug: shift+mixup+filtaug

hydra:
  sweeper:
    params:
      aug.shift.std: choice(0.05, 0.125, 0.25, 0.5)
      aug.mixup.p: choice(0.25, 0.5, 0.75, 1.0)
      aug.mixup.alpha: choice(0.2, 0.5, 1.0, 2.0)
      aug.mixup.labels: choice(soft, hard)
      aug.mixup.blend: choice(values, energies)
      aug.filtaug.db_range: choice([-3, 3], [-6, 6], [-9, 9], [-12, 12])
      aug.filtaug.p: choice(0.25, 0.5, 0.75, 1.0)

aug:
  mixup:
    beta: ${.alpha}

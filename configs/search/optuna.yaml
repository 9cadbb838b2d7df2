# @package _global_
# Optuna looks for the best validation score, within the ranges on the command line.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    direction: maximize
    n_trials: 40
    n_jobs: 1  # so that each trial learns from all before it
    sampler:
      seed: 0

defaults:
  - _self_
  - aug: none
  - features: mel64
  - data: synthetic
  - model: small
  - trainer: default
  - experiment: null

seed: 0  # weights, order of clips and augmentation; scenes have data.seed
monitor: psds1  # the validation score that picks the checkpoint

optim:
  lr: 0.003
  weight_decay: 0.01
  weak_weight: 0.5

scoring:
  median_seconds: 0.45
  collar: 0.2
  threshold: 0.5

hydra:
  job:
    name: train_sed
  help:
    template: |
      Train and score a sound event detector.

        python recipes/train_sed.py aug=mixup+filtaug
        python recipes/train_sed.py aug=shift+mixup aug.mixup.alpha=0.4 trainer.max_epochs=20
        python recipes/train_sed.py --multirun aug=none,mixup,mixup+filtaug seed=0,1,2

      aug= takes one name, or several joined by + and applied in that order.

      == Groups (group=name) ==
      $APP_CONFIG_GROUPS

      == Settings (key.path=value) ==
      $CONFIG
      --hydra-help lists Hydra's own flags.

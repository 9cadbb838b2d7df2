defaults:
  - _self_
  - aug: none
  - features: mel64
  - model: small
  - trainer: default
  - logger: csv
  - callbacks: none
  - data: synthetic  # after the groups whose defaults it can change
  - experiment: null
  - search: null
  - override hydra/job_logging: stdout  # the run opens its log once it has claimed its folder

seed: 0  # weights, order of clips and augmentation; scenes have data.seed
task: auto  # detection or tagging; auto is tagging if the data has only tags
monitor: auto  # the validation score that picks the checkpoint; auto is psds1, or map for tagging

checkpoint: null  # a checkpoint or run folder whose weights to start from
assume_unseen: false  # for an older checkpoint whose data is gone: none of this data trained it
overwrite: false  # replace the run, or the files, in hydra.run.dir
resume: false  # continue from last.ckpt in hydra.run.dir, if there is one
teacher: null  # see experiment=mean_teacher
preview: null  # every so many epochs, draw a training batch before and after the chain
microphone: null  # [[hertz, decibels], ...]: also score the test clips through this response

data:
  batch_size: 16
  quotas: null  # {strong: N, weak: N, unlabelled: N} in each batch, or names of sources
  keep_labels: null  # {strong: N, weak: N}: the other training clips lose their labels
  reviews: null  # reviewed detections to train on too: a folder or Raven table, or a list of them
  window_seconds: 30
  bucket_by_length: false
  balance_classes: false
  keep_gaps: false
  embeddings: null
  pseudo_labels: null
  num_workers: 0
  features_on: workers
  keep_in_memory: false
  cache_dir: null

optim:
  lr: 0.003
  encoder_lr: null  # for the pretrained encoders, null is a lower rate that suits them
  weight_decay: 0.01
  schedule: cosine
  warm_up: 0.1
  weak_weight: 0.5
  weak_on_strong: true
  pseudo_weight: 1.0

scoring:
  median_seconds: 0.45
  collar: 0.2
  threshold: 0.5

hydra:
  output_subdir: null  # the run writes .hydra too
  callbacks:
    keep_earlier_sweep:
      _target_: sed_aug.commands.hydra_app.KeepEarlierSweep
  job:
    name: train_sed
  run:
    dir: ${oc.env:SED_AUG_RUN_DIR,outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}}
  help:
    template: |
      Train and score a sound event detector.

        sed-aug train aug=mixup+filtaug
        sed-aug train aug=shift+mixup aug.mixup.p=0.5 trainer.max_epochs=20
        sed-aug train --multirun aug=none,mixup,mixup+filtaug seed=0,1,2

      aug= takes one name, or several joined by + and applied in that order.

      == Groups (group=name) ==
      $APP_CONFIG_GROUPS

      == Settings (key.path=value) ==
      $CONFIG
      --hydra-help lists Hydra's own flags.

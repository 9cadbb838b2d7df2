# The DCASE 2023 task 4 baseline: mixup in half of the batches, within each group of rows.
# Group 1 is the weak one. Its labels are mixed hard, because the baseline counts any frame above
# 0 as a positive. Other data has only group 0.
dcase2023:
  _target_: sed_aug.Compose
  augmentations:
    weak:
      _target_: sed_aug.OnRows
      augmentation: {_target_: sed_aug.Mixup, alpha: 0.2, beta: 0.2, labels: hard}
      groups: [1]
    others:
      _target_: sed_aug.OnRows
      augmentation: {_target_: sed_aug.Mixup, alpha: 0.2, beta: 0.2, labels: soft}
      groups: [0, 2]
  p: 0.5
  per: batch

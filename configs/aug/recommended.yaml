# The chain that did best on validation data; see docs/results.md.
recommended:
  _target_: sed_aug.Compose
  augmentations:
    shift: {_target_: sed_aug.FrameShift, std: 0.125}
    stretch: {_target_: sed_aug.TimeStretch, rate: [0.8, 1.2]}
    # Two clips that sound at once, and so have the labels of both.
    mixup: {_target_: sed_aug.Mixup, alpha: 1, beta: 1, labels: hard, blend: energies, p: 0.7}
    freqshift: {_target_: sed_aug.FrequencyShift, max_bands: 2}
    filtaug: {_target_: sed_aug.FilterAugment, db_range: [-6, 6]}
    gain: {_target_: sed_aug.Gain, db_range: [-6, 6]}
  p: 1.0
  per: clip

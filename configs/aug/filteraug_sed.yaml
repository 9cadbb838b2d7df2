# FilterAugSED's chain.
filteraug_sed:
  _target_: sed_aug.Compose
  augmentations:
    shift: {_target_: sed_aug.FrameShift, std: 0.1438}  # 90 of 626 frames
    mixup: {_target_: sed_aug.Mixup, alpha: 0.2, beta: 0.2, p: 0.5, per: batch}
    timemask: {_target_: sed_aug.TimeMask, ratio: [0.05, 0.2]}
    filtaug: {_target_: sed_aug.FilterAugment}
  p: 1.0
  per: clip

# For small data sets. It was chosen on validation data; see docs/results.md.
heavy:
  _target_: sed_aug.Compose
  augmentations:
    paste: {_target_: sed_aug.EventPaste, p: 0.6}
    shift: {_target_: sed_aug.FrameShift, std: 0.125}
    stretch: {_target_: sed_aug.TimeStretch, rate: [0.75, 1.35]}
    vtlp: {_target_: sed_aug.VTLP, factor: [0.85, 1.15]}
    filtaug: {_target_: sed_aug.FilterAugment, db_range: [-10, 10]}
    gain: {_target_: sed_aug.Gain, db_range: [-6, 6]}
    gain_ramp: {_target_: sed_aug.GainTransition, db_range: [-3, 3]}
    cutout: {_target_: sed_aug.Cutout, p: 0.5}
  p: 1.0
  per: clip

# PretrainedSED's chain for AudioSet Strong. Its filter multiplies the log values;
# aug.pretrained_sed.augmentations.filtaug.gain=decibels makes that a true gain.
pretrained_sed:
  _target_: sed_aug.Compose
  augmentations:
    wave_mixup: {_target_: sed_aug.WaveformMixup, alpha: 2, beta: 2, p: 0.8}
    shift: {_target_: sed_aug.FrameShift, std: 0.125}
    mixup: {_target_: sed_aug.Mixup, alpha: 0.2, beta: 0.2, p: 0.3, per: batch_chance}
    mixstyle: {_target_: sed_aug.MixStyle, alpha: 0.4, p: 0.3, per: batch_chance}
    timemask: {_target_: sed_aug.TimeMask, ratio: [0.05, 0.2], fill: 0, p: 0.0, per: batch}
    filtaug: {_target_: sed_aug.FilterAugment, gain: multiply, p: 0.8, per: batch_chance}
    freqwarp:
      _target_: sed_aug.RandomResizeCrop
      virtual_crop_scale: [1.0, 1.0]
      freq_scale: [0.6, 1.0]
      time_scale: [1.0, 1.0]
      p: 0.8
      per: batch
  p: 1.0
  per: clip

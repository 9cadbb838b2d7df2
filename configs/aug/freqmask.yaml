# Silences one range of bands.
freqmask:
  _target_: sed_aug.FrequencyMask
  ratio: [0.05, 0.2]
  fill: null
  p: 1.0
  per: clip

# Moves each clip up or down by whole bands.
freqshift:
  _target_: sed_aug.FrequencyShift
  max_bands: 4
  fill: null
  p: 1.0
  per: clip

# Rolls each waveform in time.
wave_shift:
  _target_: sed_aug.WaveformShift
  std: 0.125
  p: 1.0
  per: clip

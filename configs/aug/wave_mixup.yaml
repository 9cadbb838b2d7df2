# Blends each waveform with another.
wave_mixup:
  _target_: sed_aug.WaveformMixup
  alpha: 0.2
  beta: 0.2
  labels: soft
  blend: values
  fill: null
  p: 1.0
  per: clip

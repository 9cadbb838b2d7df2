# Convolves each waveform with an impulse response from a folder.
reverb:
  _target_: sed_aug.ImpulseResponse
  folder: ???
  max_seconds: 2.0
  memory_mb: 500
  p: 1.0
  per: clip

# Adds noise from a folder to each waveform.
background:
  _target_: sed_aug.BackgroundNoise
  folder: ???
  snr_db: [5, 20]
  memory_mb: 500
  p: 1.0
  per: clip

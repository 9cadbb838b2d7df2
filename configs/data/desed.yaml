# DESED in the folders of the DCASE 2023 task 4 baseline, before it resamples them.
defaults: [tables, _self_]

train:
  - labels: dcase_synth/metadata/train/synthetic21_train/soundscapes.tsv
    audio: dcase_synth/audio/train/synthetic21_train/soundscapes
  - labels: metadata/train/weak.tsv
    audio: audio/train/weak
  - audio: audio/train/unlabel_in_domain
val:
  - labels: dcase_synth/metadata/validation/synthetic21_validation/soundscapes.tsv
    audio: dcase_synth/audio/validation/synthetic21_validation/soundscapes
test:
  - labels: metadata/validation/validation.tsv
    audio: audio/validation/validation
missing: skip  # some clips can no longer be downloaded
decode: false

# Whisper's features.
_target_: sed_aug.LogMel.preset
name: whisper
n_mels: 80

# Step-Audio's features.
_target_: sed_aug.LogMel.preset
name: step_audio
n_mels: 128

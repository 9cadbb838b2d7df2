# One folder of clips for each class, alone or inside the folders train, val and test.
defaults: [/auto, _self_]

_target_: sed_aug.data.class_folder_clips
root: ???
background: null  # the folder of clips that have no class; null is the one called background
val_share: 0.15
test_share: 0.15
split_by: recording  # or folder, or a regular expression that finds the site or day in a name
seed: 0
classes: null
decode: true
channel: null  # counted from 0; null averages the channels
channels: null  # all, or their number, keeps the channels

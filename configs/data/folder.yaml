# One folder of recordings with a label file beside each, or one table, split by recording.
defaults: [/auto, _self_]

_target_: sed_aug.data.folder_recordings
root: ???
audio: null
val_share: 0.15
test_share: 0.15
split_by: recording  # or folder, or a regular expression that finds the site or day in a name
seed: 0
classes: null
decode: true
channel: null  # counted from 0; null averages the channels
channels: null  # all, or their number, keeps the channels
missing: error  # or skip
no_labels: error  # or unlabelled, empty, skip
format: null
columns: null  # such as {onset: OFFSET, duration: DURATION, event_label: TOP1MATCH}
label: null
label_column: null
names: null
ignore: []
pattern: "*"

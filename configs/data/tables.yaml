# Recordings, with a table of filename, onset, offset and event_label for each split.
_target_: sed_aug.data.labelled_recordings
root: ???
train: train.tsv
val: val.tsv
test: test.tsv
audio: audio
classes: null
decode: true

keep_gaps: false
batch_size: 16
num_workers: 0
features_on: workers
keep_in_memory: false

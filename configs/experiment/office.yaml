# @package _global_
# Office sounds of DCASE 2016 task 2, mixed into scenes. Needs data.root.
defaults:
  - override /data: scenes

data:
  keep_in_memory: true

# @package _global_
# Plain attention, whose encoder reads which values were filled in.
defaults:
  - attention
  - _self_
model:
  mask: true

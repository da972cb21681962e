# @package _global_
# Plain attention with dot-product scores.
defaults:
  - attention
  - _self_
model:
  score: dot

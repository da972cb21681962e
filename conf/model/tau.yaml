# @package _global_
# Attention with a learned weight for each lag.
defaults:
  - attention
  - _self_
model:
  reweight: tau

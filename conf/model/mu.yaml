# @package _global_
# Attention with learned weights for missing values, in the form that suits data.fill.
defaults:
  - attention
  - _self_
model:
  reweight: mu

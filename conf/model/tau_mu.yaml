# @package _global_
# Attention with weights for both lags and missing values.
defaults:
  - attention
  - _self_
model:
  reweight: tau,mu  # as text, so that both a list and a mapping can replace it

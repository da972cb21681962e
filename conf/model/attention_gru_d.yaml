# @package _global_
# Plain attention over a GRU-D encoder (Che et al. 2018).
defaults:
  - attention
  - _self_
model:
  cell: gru_d

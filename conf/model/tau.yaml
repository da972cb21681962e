# Attention with a learned weight for each lag.
defaults:
  - attention
  - _self_
reweight: [tau]

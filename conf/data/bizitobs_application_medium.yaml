# The same two series, at GIFT-Eval's medium horizon.
defaults:
  - bizitobs_application
  - _self_
horizon: 600
split: [-1, 1500, 1200]

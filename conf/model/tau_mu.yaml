# Attention with weights for both lags and missing values.
defaults:
  - attention
  - _self_
reweight: [tau, mu]

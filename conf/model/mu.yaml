# Attention with learned weights for missing values, in the form that suits data.fill.
defaults:
  - attention
  - _self_
reweight: [mu]

# @package _global_
# τ, with a penalty on differences between neighbouring lags.
defaults:
  - attention
  - _self_
model:
  reweight:
    tau: {_target_: tau, smoothness: 1e-3}

# Do the gains hold with several variables, each with its own encoder and attention?
#   rnn-jax train -m sweep=multivariate
hydra:
  sweeper:
    params:
      model: attention,tau_mu
      data.remove.kind: gaps
      data.remove.rate: 0.15
    sizes:
      quick:
        data: air_quality
        data.past: "[],[T,NOx(GT)]"
        model.hidden: 16
        train.epochs: 6
        train.reweight_lr: 10  # a short run needs τ and μ to move quickly
        train.lr: 3e-3,1e-2
        seed: 0,1
      full:
        data: air_quality,polish_weather,household_power
        data.past: "[],*"
        train.epochs: 40
        train.lr: 1e-3,3e-3,1e-2
        seed: range(5)

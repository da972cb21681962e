# Padding against interpolation, with and without μ, as more values go missing. Cinar et al., figure 3.
#   rnn-jax train -m sweep=missing_values
hydra:
  sweeper:
    params:
      model: attention,mu
      data.remove.kind: random,gaps
      data.remove.rate: 0,0.05,0.1,0.15
    sizes:
      quick:
        data: polish_electricity
        data.fill: pad,linear
        data.limit: 6000
        model.hidden: 16
        train.epochs: 6
        train.reweight_lr: 10  # a short run needs τ and μ to move quickly
        train.lr: 3e-3,1e-2
      full:
        data: polish_electricity,polish_weather
        data.fill: pad,linear,spline,fourier
        train.lr: 3e-3,1e-2
        seed: 0,1,2
        train.epochs: 200  # until validation stops improving, as in attention_models
        train.windows: 4000
        train.patience: 5
        train.schedule: constant
        train.warmup: 0
        train.average: 0.98

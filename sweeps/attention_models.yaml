# τ and μ against plain attention and trees, with 15% of the values removed in gaps. Cinar et al.'s main table.
#   rnn-jax train -m sweep=attention_models
hydra:
  sweeper:
    params:
      data: air_quality,polish_electricity,polish_weather,household_power
      data.calendar: false  # the same windows for all
      data.remove.kind: gaps
      data.remove.rate: 0.15
      train.lr: 3e-3,1e-2
      seed: 0,1,2
    sizes:
      quick:
        model: attention,tau,mu,tau_mu,random_forest,boosted_trees
        data.limit: 9400
        model.hidden: 16
        train.epochs: 6
        train.reweight_lr: 10  # a short run needs τ and μ to move quickly
      full:
        model: attention,tau,mu,tau_mu,attention_mask,attention_gru_d,attention_dot,tau_smooth,random_forest,boosted_trees
        # Until validation stops improving. Averaging keeps noise from ending a constant rate early.
        train.epochs: 200
        train.windows: 4000
        train.patience: 5
        train.schedule: constant
        train.warmup: 0
        train.average: 0.98

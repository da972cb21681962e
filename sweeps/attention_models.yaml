# τ and μ against plain attention and trees, with 15% of the values removed in gaps. Cinar et al.'s main table.
#   rnn-jax train -m sweep=attention_models
hydra:
  sweeper:
    params:
      data: air_quality,polish_electricity,polish_weather,household_power
      model: attention,tau,mu,tau_mu,random_forest,boosted_trees
      data.calendar: false  # the same windows for all
      data.remove.kind: gaps
    sizes:
      quick:
        data.remove.rate: 0.15
        data.limit: 9400
        model.hidden: 16
        train.epochs: 6
        train.reweight_lr: 10  # a short run needs τ and μ to move quickly
        train.lr: 3e-3,1e-2
        seed: 0,1,2
      full:
        data.remove.rate: 0,0.15
        train.epochs: 40
        train.lr: 1e-3,3e-3,1e-2
        seed: range(5)

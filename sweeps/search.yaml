# A TPE search over ranges, eight settings at a time, with weak ones stopped early.
#   rnn-jax train -m sweep=search
search:
  method: tpe
  trials: 32
  halving: true
  first_rung: 3
hydra:
  sweeper:
    params:
      model: gru
      train.lr: tag(log,interval(3e-4,3e-2))
      train.weight_decay: tag(log,interval(1e-3,1))
      model.dropout: interval(0,0.4)

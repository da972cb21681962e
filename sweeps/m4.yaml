# The periodic forecaster on M4 Hourly. Its 350,000 values need next to no regularisation.
#   rnn-jax train -m sweep=m4
hydra:
  sweeper:
    params:
      model: periodic
      data: m4_hourly
      data.transform: log
      model.dropout: 0
      train.loss: mae
      train.weight_decay: 0.01
      train.epochs: 4
      seed: 0,1,2

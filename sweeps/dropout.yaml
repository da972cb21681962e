# How much dropout helps?
#   rnn-jax train -m sweep=dropout
hydra:
  sweeper:
    params:
      model: lstm
      model.dropout: 0,0.1,0.2,0.4
      seed: 0,1,2

# Is a deeper stack better?
#   rnn-jax train -m sweep=depth
hydra:
  sweeper:
    params:
      model: lstm
      model.depth: 1,2,3,4
      seed: 0,1,2

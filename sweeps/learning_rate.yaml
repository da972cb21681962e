# Which learning rate suits this series? Add data= or data.path=, and model= for another model.
#   rnn-jax train -m sweep=learning_rate
hydra:
  sweeper:
    params:
      model: lstm
      train.lr: 3e-4,1e-3,3e-3,1e-2,3e-2
      seed: 0,1,2

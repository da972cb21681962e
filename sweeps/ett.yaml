# The periodic forecaster on ETTh1 and ETTh2, with the history chosen on validation.
#   rnn-jax train -m sweep=ett
hydra:
  sweeper:
    params:
      model: periodic
      data: etth1,etth2
      data.history: 384,720
      train.epochs: 3
      seed: 0,1,2

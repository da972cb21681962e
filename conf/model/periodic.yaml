# @package _global_
# An ensemble of GRUs over segments of the history, with additive τ and μ attention.
model:
  family: periodic
  cell: gru
  hidden: 32
  dropout: 0.2
  segments: 12
  members: 4
  level: mixed
  linear: true
  direct: true
  dates: true
  attend: true
  score: additive
  normalize: softmax
  reweight: tau,mu  # as text, so that both a list and a mapping can replace it
  combine: add
  quantiles: [0.1, 0.5, 0.9]
train:
  lr: 5e-3
  batch: 64
  epochs: null  # as many as make train.steps steps, from 2 to 60
  patience: 10
  loss: mixed
  huber_delta: 0.2
  weight_decay: 0.3
  average: 0.99
  reweight_lr: 10

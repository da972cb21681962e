# @package _global_
# Bidirectional LSTM encoder, peephole LSTM decoder and additive attention (Cinar et al. 2017).
model:
  family: attention
  cell: lstm
  hidden: 32
  dropout: 0.0
  attend: true
  score: additive
  normalize: softmax
  reweight: null
  combine: multiply
  positions: false
  mask: false
  bidirectional: true
train:
  epochs: 10

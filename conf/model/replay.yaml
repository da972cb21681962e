# @package _global_
# A small pretrained GRU that weighs replays of earlier cycles. Validation decides on fine-tuning.
model:
  family: replay
  pretrained: true
  cell: gru
  hidden: 64
  decoder: 128
  replays: true
  reweight: tau,mu

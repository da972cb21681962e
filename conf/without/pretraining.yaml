# @package _global_
model: {pretrained: false}
train: {lr: 4e-3, warmup: 0.05}  # drawn weights have farther to go

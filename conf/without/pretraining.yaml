# @package _global_
model: {pretrained: false}
train: {lr: 3e-3}  # drawn weights have farther to go

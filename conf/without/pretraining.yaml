# @package _global_
model: {pretrained: false}

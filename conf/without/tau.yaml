# @package _global_
model: {without: [tau]}  # taken off model.reweight

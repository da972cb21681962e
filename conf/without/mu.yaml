# @package _global_
model: {without: [mu, mu_decay, mu_thirds]}  # taken off model.reweight

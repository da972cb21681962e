# @package _global_
model: {reweight: [mu]}

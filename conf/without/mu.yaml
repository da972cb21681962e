# @package _global_
model: {reweight: [tau]}

# @package _global_
model: {level: keep}

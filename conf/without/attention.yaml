# @package _global_
model: {attend: false, reweight: null}

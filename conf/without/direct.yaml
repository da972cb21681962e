# @package _global_
model: {direct: false}

# @package _global_
train: {average: 0}

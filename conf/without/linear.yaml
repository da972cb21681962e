# @package _global_
model: {linear: false}

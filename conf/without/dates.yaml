# @package _global_
model: {dates: false}

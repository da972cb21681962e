# @package _global_
data: {lookback: false}

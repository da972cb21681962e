# @package _global_
data: {calendar: false}

# @package _global_
model: {members: 1}

# @package _global_
model: {replays: false}

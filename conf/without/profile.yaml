# @package _global_
data: {profile: false}

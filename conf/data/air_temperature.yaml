# Verma and Sharma's dataset 3: the hourly temperature in the air quality file.
defaults:
  - air_quality
  - _self_
target: T
history: 4
horizon: 1
split: [0.65, 0.15, 0.2]
scale: minmax

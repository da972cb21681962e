# Cinar et al.'s PW: the daily highest temperature near Warsaw.
source:
  file: polish_weather.csv
  hint: >-
    It holds the arrays of data/weather_data/original/weather.pkl in
    https://github.com/Strijov/Multiscale, with a daily date column from 2002-01-01.
  masks: polish_weather_masks.csv
time: date
target: max_tmp
history: 548
horizon: 7

# The M3 competition's 756 quarterly series, tested as in Chronos Benchmark II.
source:
  file: m3_quarterly_dataset.tsf
  url: https://raw.githubusercontent.com/JonathanBechtel/time-series-ensembles/cf81f944d963d059c3fb36e99c828e34ecd13e4a/data/m3_quarterly_dataset.tsf
horizon: 8
split: [-1, 8, 8]

# The M3 competition's 645 yearly series, tested as in Chronos Benchmark II.
source:
  file: m3_yearly_dataset.tsf
  url: https://raw.githubusercontent.com/JonathanBechtel/time-series-ensembles/cf81f944d963d059c3fb36e99c828e34ecd13e4a/data/m3_yearly_dataset.tsf
horizon: 6
split: [-1, 6, 6]

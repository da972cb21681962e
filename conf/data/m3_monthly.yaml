# The M3 competition's 1,428 monthly series, tested as in Chronos Benchmark II.
source:
  file: m3_monthly_dataset.tsf
  url: https://raw.githubusercontent.com/JonathanBechtel/time-series-ensembles/cf81f944d963d059c3fb36e99c828e34ecd13e4a/data/m3_monthly_dataset.tsf
horizon: 18
split: [-1, 18, 18]

# 107 monthly US economic indicators, tested as in Chronos Benchmark II.
source:
  file: fred_md_dataset.tsf
  url: https://raw.githubusercontent.com/JonathanBechtel/time-series-ensembles/cf81f944d963d059c3fb36e99c828e34ecd13e4a/data/fred_md_dataset.tsf
horizon: 12
split: [-1, 60, 12]

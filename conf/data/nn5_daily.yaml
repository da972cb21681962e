# Daily withdrawals at 111 cash machines, tested as in Chronos Benchmark II.
source:
  file: nn5_daily_dataset_with_missing_values.tsf
  url: https://raw.githubusercontent.com/JonathanBechtel/time-series-ensembles/cf81f944d963d059c3fb36e99c828e34ecd13e4a/data/nn5_daily_dataset_with_missing_values.tsf
horizon: 56
split: [-1, 56, 56]

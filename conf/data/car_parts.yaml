# Monthly sales of 2,674 car parts, tested as in GIFT-Eval.
source:
  file: car_parts_dataset_with_missing_values.tsf
  url: https://raw.githubusercontent.com/JonathanBechtel/time-series-ensembles/cf81f944d963d059c3fb36e99c828e34ecd13e4a/data/car_parts_dataset_with_missing_values.tsf
horizon: 12
split: [-1, 12, 12]

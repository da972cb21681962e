# 767 monthly counts of patients, tested as in GIFT-Eval.
source:
  file: hospital_dataset.tsf
  url: https://raw.githubusercontent.com/JonathanBechtel/time-series-ensembles/cf81f944d963d059c3fb36e99c828e34ecd13e4a/data/hospital_dataset.tsf
horizon: 12
split: [-1, 12, 12]

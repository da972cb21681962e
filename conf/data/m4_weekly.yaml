# The M4 competition's 359 weekly series, tested as in GIFT-Eval.
source:
  file: m4_weekly_dataset.tsf
  url: https://raw.githubusercontent.com/JonathanBechtel/time-series-ensembles/cf81f944d963d059c3fb36e99c828e34ecd13e4a/data/m4_weekly_dataset.tsf
horizon: 13
split: [-1, 26, 13]

# Daily births in the US, tested as in GIFT-Eval.
source:
  file: us_births_dataset.tsf
  url: https://raw.githubusercontent.com/JonathanBechtel/time-series-ensembles/cf81f944d963d059c3fb36e99c828e34ecd13e4a/data/us_births_dataset.tsf
horizon: 30
split: [-1, 730, 600]

# Running totals of COVID-19 deaths in 266 places, tested as in GIFT-Eval.
source:
  file: covid_deaths_dataset.tsf
  url: https://raw.githubusercontent.com/JonathanBechtel/time-series-ensembles/cf81f944d963d059c3fb36e99c828e34ecd13e4a/data/covid_deaths_dataset.tsf
horizon: 30
split: [-1, 30, 30]

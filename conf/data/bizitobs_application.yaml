# A web shop's latency and calls every ten seconds, tested as in GIFT-Eval.
source:
  file: Application.csv
  url: https://raw.githubusercontent.com/BizITObs/BizITObservabilityData/fec39821ee492aa4874e562d03695ce2e64a39a1/Publication-wise/IAAI%202024/AutoMixer%20for%20Improved%20Multivariate%20Time-Series%20Forecasting%20on%20Business%20and%20IT%20Observability%20Data/Time%20Series/Application.csv
time: date
target: ["Robot-Shop:latency.mean", "Robot-Shop:calls.sum"]
horizon: 60
split: [-1, 1500, 900]

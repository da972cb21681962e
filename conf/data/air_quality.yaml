# Cinar et al.'s AQ: hourly benzene concentration in an Italian city (De Vito et al. 2008).
source:
  file: AirQualityUCI.csv
  url: https://raw.githubusercontent.com/asharvi1/UCI-Air-Quality-Data/b2f7177dec8e2131df77f45c7726678afe46cf1c/AirQualityUCI.csv
  sha256: 13277ae5d8581e80b7be09d47c7d3d06fe9b8e957078f2cf6e859f955e62f996
time: [Date, Time]
target: C6H6(GT)
missing_value: -200
history: 96
horizon: 6

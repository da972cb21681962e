# Verma and Sharma's dataset 2: daily closing prices of Carriage Services, up to 2019-02-22.
source:
  file: CSV.csv
  url: https://raw.githubusercontent.com/mhapich/nasdaq/3d863ead8c7e6488dc21cb6fa32aee580088bf0a/stocks/CSV.csv
  sha256: 046b202e8c37cec6d084cc5c9a163d1308a9953a012cc9df489787419a60510a
time: Date
target: Close
limit: 5672
history: 40
horizon: 1
split: [0.65, 0.15, 0.2]
scale: minmax

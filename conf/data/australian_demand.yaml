# Verma and Sharma's dataset 1: half-hourly changes in Australian electricity demand.
source:
  file: aus_demand_1999.csv
  hint: >-
    It is the first 2,834 points of series 21 in Data/data_NM_PB_LT_DSAA2016.Rdata of
    https://github.com/nunompmoniz/TSResampStrat_JDSA2017, as columns datetime and demand.
time: datetime
target: demand
changes: true
history: 6
horizon: 1
split: [0.6, 0.15, 0.25]
scale: minmax

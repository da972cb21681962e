# Cinar et al.'s HPC: one household's active power (Hébrail and Bérard), as two-hour means.
source:
  file: household_power_hourly.csv
  hint: >-
    It holds hourly means of https://doi.org/10.24432/C58K54, with the times in a Datetime column.
time: Datetime
target: Global_active_power
step: 2h
history: 192
horizon: 4

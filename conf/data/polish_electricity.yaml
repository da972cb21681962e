# Cinar et al.'s PSE: Polish electricity load every two hours, on the local clock.
source:
  file: pse_12years_2hrs.csv
  url: https://raw.githubusercontent.com/Strijov/Multiscale/7ed73b0db340b0f54cbc68a6ea02b95df45bc30e/data/polish_v2/original/pse_12years_2hrs.csv
  sha256: f4e10f574f115ef46f3ebddd3a377e3c041d731835a5cf8188fdebf96d8a9cd3
  masks: pse_masks.csv
time: [Data, Godzina]
timezone: Europe/Warsaw
target: Wolumen
history: 96
horizon: 4

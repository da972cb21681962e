# Electricity transformer 2 (Zhou et al. 2021): all 7 variables, with the standard split.
source:
  file: ETTh2.csv
  url: https://raw.githubusercontent.com/zhouhaoyi/ETDataset/1d16c8f4f943005d613b5bc962e9eeb06058cf07/ETT-small/ETTh2.csv
  sha256: a3dc2c597b9218c7ce1cd55eb77b283fd459a1d09d753063f944967dd6b9218b
time: date
target: [HUFL, HULL, MUFL, MULL, LUFL, LULL, OT]
horizon: 96
split: [8640, 2880, 2880]

# Electricity transformer 1 (Zhou et al. 2021): all 7 variables, with the standard split.
source:
  file: ETTh1.csv
  url: https://raw.githubusercontent.com/zhouhaoyi/ETDataset/1d16c8f4f943005d613b5bc962e9eeb06058cf07/ETT-small/ETTh1.csv
  sha256: f18de3ad269cef59bb07b5438d79bb3042d3be49bdeecf01c1cd6d29695ee066
time: date
target: [HUFL, HULL, MUFL, MULL, LUFL, LULL, OT]
horizon: 96
split: [8640, 2880, 2880]

# Stacked RNN layers with a linear head (Verma and Sharma 2019).
family: stacked
cell: rnn
hidden: 32
depth: null  # 2, unless hidden is a list
dropout: 0.0

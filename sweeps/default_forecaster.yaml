# The default forecaster, untuned, on the benchmark datasets. Figures: docs/results.md.
#   rnn-jax train -m sweep=default_forecaster
hydra:
  sweeper:
    params:
      data: air_quality,polish_electricity,polish_weather,household_power
      model: periodic
      seed: 0,1,2

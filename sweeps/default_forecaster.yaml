# The default and the periodic forecaster, untuned, on four long series. Figures: docs/results.md.
#   rnn-jax train -m sweep=default_forecaster
hydra:
  sweeper:
    params:
      data: air_quality,polish_electricity,polish_weather,household_power
      model: replay,periodic
      seed: 0,1,2

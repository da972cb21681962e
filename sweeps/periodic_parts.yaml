# Switches off each ingredient of the periodic forecaster, one at a time.
#   rnn-jax train -m sweep=periodic_parts
hydra:
  sweeper:
    params:
      model: periodic
      +without: nothing,attention,tau,mu,ensemble,level,linear,direct,dates,profile,lookback,calendar,averaging
    sizes:
      quick: {data: air_quality}
      full:
        data: air_quality,polish_electricity,polish_weather,household_power
        seed: 0,1,2

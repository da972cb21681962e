# Does attention help, and do time stamps or positions? Cinar et al., figures 1 and 2.
#   rnn-jax train -m sweep=attention_stamps
hydra:
  sweeper:
    params:
      data: polish_electricity,polish_weather
      model: attention
      model.attend: false,true
      data.calendar: false,true
    sizes:
      quick: {data.limit: 6000, model.hidden: 16, train.epochs: 6, train.lr: "3e-3,1e-2"}
      full:
        model.positions: false,true
        train.epochs: 40
        train.lr: 1e-3,3e-3,1e-2
        seed: range(5)

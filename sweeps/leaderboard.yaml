# 13 tasks of Chronos Benchmark II and GIFT-Eval. List your own model in place of these.
#   rnn-jax train -m sweep=leaderboard out=runs/board && rnn-jax leaderboard runs/board
hydra:
  sweeper:
    params:
      model: replay,ridge
      model.quantiles: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
    sizes:
      quick:
        data: m3_yearly,m3_quarterly,hospital,us_births_daily
      full:
        data: m3_yearly,m3_quarterly,m3_monthly,fred_md,nn5_daily,hospital,car_parts,m4_weekly,m4_hourly,covid_deaths,us_births_daily,bizitobs_application,bizitobs_application_medium

# Repeats the last period (data.period).
family: seasonal_naive

# Repeats the last observed value.
family: naive

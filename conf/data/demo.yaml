# Hourly temperatures in Seattle (data/README.md). It sets nothing else, so data.path replaces it.
name: demo

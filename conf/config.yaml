# Every key and its default: docs/config.md, or `rnn-jax train --cfg job`.
defaults:
  - default_settings
  - _self_
  - data: demo
  - model: replay
  - sweep: null

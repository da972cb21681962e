# A sweep for W&B's own controller. Each trial is a process, so it is slower than `train -m`.
#   wandb sweep sweeps/wandb/lstm.yaml
program: rnn-jax
command: [rnn-jax, train, "${args_no_hyphens}"]
method: bayes
run_cap: 30
metric: {name: valid_mse, goal: minimize}
parameters:
  model: {value: lstm}
  model.depth: {values: [3, 2, 1]}
  model.dropout: {min: 0.0, max: 0.4}
  train.lr: {distribution: log_uniform_values, min: 0.0003, max: 0.03}
  train.clip: {values: [1.0, null]}

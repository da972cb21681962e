# Multiplicative or additive reweighting, and how fast τ and μ should learn.
#   rnn-jax train -m sweep=reweighting_form
hydra:
  sweeper:
    params:
      data: air_quality
      model: tau_mu
      model.combine: multiply,add
      train.reweight_lr: 1,3,10
      data.remove.kind: gaps
      data.remove.rate: 0.15
    sizes:
      quick: {model.hidden: 16, train.epochs: 6, train.lr: "3e-3,1e-2"}
      full: {train.epochs: 40, train.lr: "1e-3,3e-3,1e-2", seed: range(5)}

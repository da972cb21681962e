"""What τ and μ add to a training step: the two models take turns on a series with gaps.

python scripts/benchmark_step.py
"""

import time
from statistics import median

import pandas as pd
from timing import benchmark_series

from rnn_jax.config.kinds import ReweightingParts
from rnn_jax.config.trial import DataConfig, RemoveConfig, TrainConfig, Trial
from rnn_jax.data.problem import make_problem
from rnn_jax.io.read import read_dataset
from rnn_jax.models.seq2seq import Seq2Seq
from rnn_jax.training.engine import Engine
from rnn_jax.training.trial_state import TrialState

ROUNDS = 20


def main() -> None:
    data = DataConfig(history=96, horizon=6, split=(1400, 8, 8), remove=RemoveConfig(rate=0.15))
    dataset, data = read_dataset(data, pd.DataFrame({"value": benchmark_series(1500)}))
    problem, engine = make_problem(data, dataset), Engine()
    train = TrainConfig(epochs=ROUNDS + 2, patience=None)
    states = [
        TrialState(
            name,
            Trial(data=data, model=Seq2Seq(reweight=ReweightingParts.of(parts)), train=train),
            problem,
        )
        for name, parts in (("attention", ()), ("tau_mu", ("tau", "mu")))
    ]
    seconds: dict[str, list[float]] = {trial_state.name: [] for trial_state in states}
    for epoch in range(1, ROUNDS + 2):
        for trial_state in states:
            trial_state.until, started = epoch, time.perf_counter()
            engine.run([trial_state])
            seconds[trial_state.name].append(time.perf_counter() - started)
    plain, weighted = (times[1:] for times in seconds.values())  # the first epoch compiles
    batches = -(-len(problem.origins.train) // train.batch)
    ratio = median(b / a for a, b in zip(plain, weighted, strict=True))
    print(f"attention: {1000 * median(plain) / batches:.1f} ms a step; τμ adds {ratio - 1:+.1%}")


if __name__ == "__main__":
    main()

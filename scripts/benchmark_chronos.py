"""Scores a run's trials beside Chronos-2, on every 11th test window of single series.

python scripts/benchmark_chronos.py RUN --peer-python PYTHON_WITH_CHRONOS [--history 2048]

Without --peer-python it gives only the run's own errors on those windows.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from timing import timed

import rnn_jax
from rnn_jax.data.problem import Problem
from rnn_jax.evaluation.metrics import Scorer
from rnn_jax.experiments.plan import Planner
from rnn_jax.store.results import describe, ranked
from rnn_jax.store.trials import stored_trial

SOME = np.s_[::11]


def chronos_forecasts(problem: Problem, history: int, python: str) -> np.ndarray:
    padded = np.r_[np.full(history, np.nan), problem.dataset.values[:, 0]].astype("float32")
    histories = padded[problem.origins.test[SOME, None] + np.arange(1, history + 1)]
    with tempfile.TemporaryDirectory() as folder:
        given, made = Path(folder, "histories.npy"), Path(folder, "forecasts.npy")
        np.save(given, histories)
        peer = Path(__file__).with_name("chronos_peer.py")
        timed([python, peer, given, problem.spec.horizon, made])
        return np.load(made)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--peer-python")
    parser.add_argument("--history", type=int, help="what Chronos-2 reads; by default the same")
    options = parser.parse_args()
    run = rnn_jax.load(options.run)
    for settings in ranked(run.records.values()).values():
        first = run.members(settings[0].best.name)[0]
        problem = Planner().job(stored_trial(first, run.config(first))).problem
        scorer = Scorer.of(problem, "test")
        actual, deviation = scorer.actual[SOME], scorer.deviation[SOME]
        forecasts = {
            describe(setting.labels): [
                run.predictions(r.name)["forecast"].to_numpy().reshape(scorer.actual.shape)[SOME]
                for r in setting.done
            ]
            for setting in settings
        }
        if options.peer_python:
            history = options.history or problem.spec.history
            made = chronos_forecasts(problem, history, options.peer_python)
            forecasts[f"Chronos-2 reading {history}"] = [made[..., None]]
        for name, seeds in forecasts.items():
            print(f"{np.nanmean(((np.array(seeds) - actual) / deviation) ** 2):.4g}  {name}")
        print(flush=True)


if __name__ == "__main__":
    main()

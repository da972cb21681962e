"""Trials per hour on an accelerator, beside PyTorch with cuDNN. It needs neither Hydra nor W&B.

    python scripts/benchmark_gpu.py            # 256 LSTMs, 64 τμ models, and one large LSTM
    python scripts/benchmark_gpu.py --small    # the same code at a size that a CPU can run

Our time covers compiling, training and scoring. PyTorch is timed warm, on a few trials, with
each number of processes in --peer-workers, and scaled. Each case runs in a process of its own.
"""

import argparse
import itertools
import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from timing import benchmark_series, time_torch, timed, write_series

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # runs without being installed

Case = dict[str, Any]


def cases(small: bool) -> dict[str, Case]:
    def case(model: str, depth: int, counts: tuple[int, int, int], **sizes: int) -> Case:
        rates, dropouts = np.geomspace(1e-3, 4e-3, counts[0]), np.linspace(0.1, 0.25, counts[1])
        trials = [
            {"model": model, "depth": depth, "lr": lr, "dropout": dropout, "seed": seed}
            for seed, dropout, lr in itertools.product(range(counts[2]), dropouts, rates)
        ]
        usual = {"points": 6000, "history": 40, "horizon": 1, "hidden": 32, "batch": 32}
        return {**usual, "epochs": 20, **sizes, "trials": trials}

    if small:
        tiny = {"points": 600, "epochs": 2, "hidden": 8, "history": 12}
        return {
            "lstm": case("lstm", 2, (2, 2, 1), **tiny),
            "tau_mu": case("tau_mu", 1, (2, 1, 1), **tiny, horizon=2),
            "large": case("lstm", 2, (1, 1, 1), **{**tiny, "hidden": 64, "batch": 128}),
        }
    return {
        "lstm": case("lstm", 2, (8, 4, 8)),
        "tau_mu": case("tau_mu", 1, (4, 4, 4), history=96, horizon=6),
        "large": case("lstm", 2, (1, 1, 1), hidden=512, batch=512, points=60_000),
    }


def run_ours(case: Case, options: argparse.Namespace) -> dict[str, Any]:
    import jax
    import pandas as pd

    from rnn_jax.config import trial as config
    from rnn_jax.config.kinds import ReweightingParts
    from rnn_jax.config.run import EngineConfig
    from rnn_jax.data.problem import make_problem
    from rnn_jax.evaluation.metrics import Scorer
    from rnn_jax.io.series import Dataset
    from rnn_jax.io.step import Step
    from rnn_jax.models.seq2seq import Seq2Seq
    from rnn_jax.models.stacked import Stacked
    from rnn_jax.training.engine import Engine
    from rnn_jax.training.outcome import Observer, Outcome
    from rnn_jax.training.trial_state import TrialState

    points, errors = case["points"], {}
    values, bounds = benchmark_series(points)[:, None], np.array([0, points])
    dataset = Dataset(("",), bounds, pd.RangeIndex(points), values, Step("count"), ("value",))
    data = config.DataConfig(history=case["history"], horizon=case["horizon"])
    problem = make_problem(data, dataset)
    scorer = Scorer.of(problem, "test")

    class Scoring(Observer):
        def finished(self, trial_state: TrialState, outcome: Outcome) -> None:
            if outcome.test is None:
                sys.exit(f"A trial {outcome.status}: {outcome.error}")
            forecast = problem.unscale(outcome.test[:, 0], "test")
            errors[int(trial_state.name)] = scorer.score("mse", forecast)

    states = []
    for at, trial in enumerate(case["trials"]):
        shared = {"name": "", "hidden": case["hidden"], "unroll": options.unroll}
        shared |= {"depth": trial["depth"], "dropout": trial["dropout"]}
        model = Stacked(**shared)
        if trial["model"] == "tau_mu":
            model = Seq2Seq(**shared, reweight=ReweightingParts.of("tau,mu"))
        train = config.TrainConfig(
            lr=trial["lr"],
            batch=case["batch"],
            epochs=case["epochs"],
            patience=None,
            schedule="constant",
            warmup=0,
            precision=options.precision,
        )
        own = config.Trial(data=problem.config, model=model, train=train, seed=trial["seed"])
        states.append(TrialState(str(at), own, problem))
    engine = Engine(EngineConfig(mode="vmap"), Scoring())
    started = time.perf_counter()
    engine.run(states)
    host_peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "seconds": time.perf_counter() - started,
        "test_mse": [errors[at] for at in range(len(states))],
        "bytes": (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", host_peak),
        "device": engine.placement.device_name,
    }


def compare(name: str, case: Case, options: argparse.Namespace) -> None:
    command = [sys.executable, __file__, *sys.argv[1:], "--child", name]
    ours = json.loads(timed(command).output.splitlines()[-1])
    count, device = len(case["trials"]), "cpu" if "cpu" in ours["device"] else "cuda"
    rate = 3600 * count / ours["seconds"]
    print(f"{name}: {count} trials on {ours['device']}, peak {ours['bytes'] / 1e9:.2f} GB")
    print(f"  rnn_jax: {ours['seconds']:.1f} s, {rate:,.0f} trials an hour", flush=True)
    for workers in sorted({min(n, count) for n in options.peer_workers}):
        with tempfile.TemporaryDirectory() as folder:
            write_series(Path(folder), case["points"])
            spec = {**case, "trials": case["trials"][:workers], "warm_up": True}
            _, peer = time_torch(
                options.peer_python, Path(folder), **spec, device=device, workers=workers
            )
        peer_rate = 3600 * workers / peer["training_seconds"]
        print(
            f"  PyTorch, {workers} at once: {peer_rate:,.0f} trials an hour, "
            f"ratio {rate / peer_rate:.2f}; median test MSE of these trials: "
            f"ours {median(ours['test_mse'][:workers]):.4f}, its {median(peer['test_mse']):.4f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--cases", nargs="+", default=["lstm", "tau_mu", "large"])
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--peer-workers", nargs="*", type=int, default=[1, 4, 8])
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--unroll", type=int, default=1)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    chosen = cases(options.small)
    if options.child:
        print(json.dumps(run_ours(chosen[options.child], options)))
    else:
        for name in options.cases:
            compare(name, chosen[name], options)


if __name__ == "__main__":
    main()

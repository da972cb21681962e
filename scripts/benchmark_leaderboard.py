"""Scores the default forecaster on tasks of Chronos Benchmark II and GIFT-Eval, over TiRex.

python scripts/benchmark_leaderboard.py FOLDER [--fit] [--earlier] [--tasks A B] [KEY=VALUE ...]

FOLDER holds the tasks, the published figures, and score.py with their protocol. --earlier moves
every window back to before the first test window: use it for any choice of design.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

import rnn_jax

DECILES = [level / 10 for level in range(1, 10)]


def moved_back(board: Any, task: str, folder: Path) -> None:
    past = next(board.windows(task))[0]
    is_long = past.groupby("unique_id")["y"].transform("count") > 2 * board.tasks[task]["horizon"]
    past[is_long].to_parquet(folder / f"{task}.parquet")


def measure(board: Any, task: str, settings: dict[str, Any] | None) -> dict[str, float]:
    pasts, horizon = [past for past, _ in board.windows(task)], board.tasks[task]["horizon"]
    started = time.perf_counter()
    if settings is None:
        forecasts = [rnn_jax.forecast(past, horizon, DECILES) for past in pasts]
        facts = {"seconds": time.perf_counter() - started}
    else:
        model = rnn_jax.fit(pasts[0], {"model.quantiles": DECILES, **settings}, horizon=horizon)
        facts = {"seconds": time.perf_counter() - started}
        replay = model.members()[0]
        facts |= {"epoch": model.records[replay].best_epoch, "share": 1}
        forecasts = [model.predict(past) for past in pasts]
        if replay != model.best:
            alone = board.score(task, [model.predict(past, replay) for past in pasts])
            facts["share"] = model.weights()["ensemble/shares"][0]
            facts |= board.relative(task, alone).add_prefix("alone_").to_dict()
            facts |= {f"seconds_{n}": model.records[n].seconds for n in model.members()}
    scores = board.score(task, forecasts)
    naive = board.relative(task, scores)
    tirex = scores[["mase", "wql"]] / board.published.loc[task, "TiRex"]
    return {**naive, **tirex.add_prefix("tirex_"), "coverage": scores["coverage"], **facts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--earlier", action="store_true")
    parser.add_argument("--tasks", nargs="+")
    options = parser.parse_args()
    sys.path.insert(0, str(options.folder))
    from score import Leaderboard

    pairs = (text.split("=", 1) for text in options.settings)
    settings = {key: yaml.safe_load(value) for key, value in pairs} if options.fit else None
    board, rows = Leaderboard(options.folder), {}
    with tempfile.TemporaryDirectory() as earlier:
        scored = Leaderboard(options.folder, Path(earlier)) if options.earlier else board
        for task in options.tasks or board.tasks:
            if options.earlier:
                moved_back(board, task, Path(earlier))
            rows[task] = measure(scored, task, settings)
            print(f"{task:28}", *(f"{k} {v:.3f}" for k, v in rows[task].items()), flush=True)
    table = pd.DataFrame(rows).T
    print("Geometric means:", np.exp(np.log(table.iloc[:, :4]).mean()).round(3).to_dict())
    print(f"Mean coverage {table['coverage'].mean():.3f}, slowest {table['seconds'].max():.0f} s")


if __name__ == "__main__":
    main()

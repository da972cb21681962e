"""Kills a sweep with SIGKILL at random moments, and compares each finished sweep with a whole one.

python scripts/check_kills.py [--kills 20] [KEY=VALUE ...]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from timing import time_rnn_jax, write_series

SWEEP = (
    "train -m model=lstm model.hidden=16 model.depth=1 model.dropout=0.1 data.history=24 "
    "train.lr=1e-3,1e-2 seed=0,1 train.epochs=150 train.patience=100"
)


def contents(folder: Path) -> dict[str, object]:
    """Everything that a user relies on, but for the seconds."""
    patterns = ("weights.safetensors", "predictions.parquet", "curves.csv")
    files = [path for pattern in patterns for path in folder.glob(f"trials/*/{pattern}")]
    return {
        "results": pd.read_csv(folder / "results.csv").drop(columns="seconds").to_csv(),
        "offline runs": len(list(folder.glob("wandb/offline-run-*"))),
        **{str(path.relative_to(folder)): path.read_bytes() for path in files},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("settings", nargs="*")
    options, moments = parser.parse_args(), random.Random(0)
    kills = options.kills
    with tempfile.TemporaryDirectory() as temporary:
        folder, equal, ages = Path(temporary), 0, [0.0]
        command, cache = (
            [*SWEEP.split(), *options.settings, f"data.path={write_series(folder, 3000)}"],
            folder / "cache",
        )
        time_rnn_jax(*command, f"out={folder / 'cold'}", cache=cache)
        whole = time_rnn_jax(*command, f"out={folder / 'whole'}", cache=cache).seconds
        for kill in range(kills):
            out, moment = folder / str(kill), moments.uniform(0, whole)
            with subprocess.Popen(
                [sys.executable, "-m", "rnn_jax", *command, f"out={out}"],
                env=os.environ | {"RNN_JAX_CACHE": str(cache), "WANDB_MODE": "offline"},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            ) as process:
                time.sleep(moment)
                process.kill()
            ages += [time.time() - p.stat().st_mtime for p in out.glob("trials/*/checkpoint.*")]
            rest = time_rnn_jax(*command, f"out={out}", cache=cache).seconds
            equal += (same := contents(out) == contents(folder / "whole"))
            print(
                f"Killed at {moment:.1f} s of {whole:.1f} (status {process.returncode}), "
                f"{moment + rest - whole:.1f} s lost with the restart, equal: {same}",
                flush=True,
            )
    print(f"{equal} of {kills} equal. The oldest checkpoint at a kill was {max(ages):.1f} s old.")
    sys.exit(equal != kills)


if __name__ == "__main__":
    main()

"""Times sweeps of tiny trials, so that nearly all the time is Hydra, storage and offline W&B.

python scripts/benchmark_overhead.py
"""

import tempfile
from pathlib import Path

from timing import time_rnn_jax, write_series

TINY = "train -m model=gru model.hidden=4 model.depth=1 data.history=8 train.epochs=1"


def main() -> None:
    print("| Trials | Seconds | ms a trial | Peak, MB | `report`, s |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as temporary:
        series = write_series(Path(temporary), 600)
        for trials in (100, 300, 1000):
            out, rates = Path(temporary, str(trials)), ",".join(f"{n + 1}e-3" for n in range(20))
            grid = f"train.lr={rates}", f"seed=range({trials // 20})"
            run = time_rnn_jax(*TINY.split(), *grid, f"data.path={series}", f"out={out}")
            print(
                f"| {trials:,} | {run.seconds:.1f} | {1000 * run.seconds / trials:.0f} "
                f"| {run.megabytes:.0f} | {time_rnn_jax('report', out).seconds:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

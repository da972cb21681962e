"""Times a forecast without a run, as a whole process, beside Chronos-2.

python scripts/benchmark_forecast.py [--peer-python PYTHON_WITH_CHRONOS]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import benchmark_series, time_rnn_jax, timed

CASES = [(1, 10_000, "h", 24), (500, 200, "D", 14), (10_000, 200, "D", 14)]
MOST_PEER_SERIES = 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python")
    peer = parser.parse_args().peer_python
    print("| Series | Steps | Empty cache, s | Full cache, s | Peak, MB | Chronos-2, s |")
    for series, steps, step, horizon in CASES:
        with tempfile.TemporaryDirectory() as name:
            folder, values = Path(name), (10 + benchmark_series(series * steps)).round(3)
            times = np.tile(pd.date_range("2020-01-01", periods=steps, freq=step), series)
            frame = {"unique_id": np.arange(series).repeat(steps), "ds": times, "y": values}
            pd.DataFrame(frame).to_csv(folder / "series.csv", index=False)
            command = "forecast", f"data.path={folder / 'series.csv'}", f"data.horizon={horizon}"
            cold, warm = (time_rnn_jax(*command, cache=folder / "cache") for _ in range(2))
            chronos = ""
            if peer and series <= MOST_PEER_SERIES:
                np.save(given := folder / "given.npy", values.reshape(series, steps).astype("f"))
                script = Path(__file__).with_name("chronos_peer.py")
                chronos = (
                    f"{timed([peer, script, given, horizon, folder / 'made.npy']).seconds:.1f}"
                )
            times = f"{cold.seconds:.1f} | {warm.seconds:.1f} | {cold.megabytes:,.0f}"
            print(f"| {series:,} | {steps:,} | {times} | {chronos} |", flush=True)


if __name__ == "__main__":
    main()

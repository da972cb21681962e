"""Times reading a large CSV beside pandas.read_csv with date parsing, each in its own process.

Each figure is the median of three runs.

python scripts/benchmark_read.py
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from timing import benchmark_series, timed

READERS = {
    "rnn_jax": "from rnn_jax.config.trial import ReadConfig as C; from rnn_jax.io.read import *;"
    "read_dataset(C(path=sys.argv[1]))",
    "pandas": "import pandas; pandas.read_csv(sys.argv[1], parse_dates=['time'])",
}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "series.csv")
        for rows in (1_000_000, 10_000_000):
            times = np.datetime64("2000-01-01T00:00:00") + 60 * np.arange(rows)
            table = pa.table({"time": times, "value": benchmark_series(rows).round(4)})
            pyarrow.csv.write_csv(table, path)
            for name, code in READERS.items():
                runs = [
                    timed([sys.executable, "-c", f"import sys; {code}", path]) for _ in range(3)
                ]
                run = sorted(runs)[1]
                print(f"{rows:,} rows, {name}: {run.seconds:.1f} s, {run.megabytes:,.0f} MB")


if __name__ == "__main__":
    main()

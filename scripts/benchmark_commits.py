"""Times whole commands beside other checkouts, in turns. Each cell is the median of the rounds.

git worktree add ../released 612694d
python scripts/benchmark_commits.py ../released --rounds 5
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from timing import timed, write_series

ROOT = Path(__file__).resolve().parents[1]

GRID = "-m data.history=40 data.horizon=1 model.depth=2,3 model.dropout=0.1,0.2 train.epochs=20"
GRID += " train.lr=1e-3,2e-3,4e-3 train.patience=null train.schedule=constant train.warmup=0"
ONE = "data.history=48 data.horizon=6 train.epochs=1"
CASES = {
    **{f"{cell} sweep": f"{GRID} model={cell}" for cell in ("lstm", "gru", "rnn")},
    "narrow sweep": f"{GRID} model=lstm data.history=6 model.hidden=16",
    "tau_mu sweep": f"{GRID} model=tau_mu data.history=96 data.horizon=6 model.depth=1"
    " train.epochs=5",
    "periodic": "model=periodic data.horizon=6",
    **{f"{model} start": f"{ONE} model={model}" for model in ("lstm", "tau_mu", "periodic")},
    "ridge start": "model=ridge",
    "300 trials": "-m model=gru model.hidden=4 model.depth=1 data.history=8 data.limit=600 "
    "train.epochs=1 seed=range(300)",
}
# An editable install would add its own Hydra plugins to the other checkout's.
MAIN = "import sys; sys.path = sys.path[:1] + [p for p in sys.path[1:] if p != {!r}]; "
MAIN += "from rnn_jax.cli import exit_with_main; exit_with_main()"


def seconds(checkout: Path, cache: Path, *arguments: object) -> float:
    command = [sys.executable, "-P", "-c", MAIN.format(str(ROOT)), *arguments]
    variables = {"PYTHONPATH": str(checkout), "RNN_JAX_CACHE": str(cache), "WANDB_MODE": "offline"}
    return timed(command, **variables).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("others", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cases", default="", help="those whose names hold this text")
    options = parser.parse_args()
    checkouts = [ROOT, *(path.resolve() for path in options.others)]
    print("| Seconds |", " | ".join(path.name for path in checkouts), "|")
    for case in (case for case in CASES if options.cases in case):
        times: dict[str, dict[Path, list[float]]] = defaultdict(lambda: defaultdict(list))
        for turn in range(options.rounds):
            for checkout in checkouts[:: -1 if turn % 2 else 1]:
                with tempfile.TemporaryDirectory() as temporary:
                    folder = Path(temporary)
                    train = "train", f"data.path={write_series(folder, 6000)}", *CASES[case].split()
                    steps = {case: (*train, f"out={folder / 'a'}")}
                    if "start" in case:
                        steps[f"{case}, warm"] = (*train, f"out={folder / 'b'}")
                        steps[f"{case}, forecast"] = ("forecast", folder / "a")
                    for name, arguments in steps.items():
                        times[name][checkout].append(
                            seconds(checkout, folder / "cache", *arguments)
                        )
        for name, own in times.items():
            print(
                f"| {name} |",
                " | ".join(f"{median(own[c]):.2f}" for c in checkouts),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()

"""Prints Tables III and IV of docs/results.md from a finished sweep.

rnn-jax train -m sweep=verma_sharma out=runs/verma
python scripts/verma_tables.py runs/verma
"""

import sys

import numpy as np

from rnn_jax.config.parse import parse_trial
from rnn_jax.io.read import read_dataset
from rnn_jax.store.run import Run

DATASETS = ("australian_demand", "stock", "air_temperature")
# MAE, MSE, RMSE and R² in Verma and Sharma (2019), for each dataset in turn.
PAPER = {
    (2, "rnn"): [
        "0.0916 0.0149 0.1221 0.5433",
        "0.0554 0.0041 0.0638 0.6498",
        "0.0209 0.0006 0.0250 0.9427",
    ],
    (2, "gru"): [
        "0.0918 0.0146 0.1209 0.5519",
        "0.0462 0.0035 0.0595 0.6958",
        "0.0200 0.0006 0.0242 0.9463",
    ],
    (2, "lstm"): [
        "0.0917 0.0146 0.1209 0.5519",
        "0.0442 0.0027 0.0525 0.7631",
        "0.0157 0.0004 0.0204 0.9619",
    ],
    (3, "rnn"): [
        "0.0915 0.0148 0.1217 0.5462",
        "0.0619 0.0050 0.0708 0.5701",
        "0.0224 0.0007 0.0267 0.9350",
    ],
    (3, "gru"): [
        "0.0925 0.0147 0.1212 0.5497",
        "0.0429 0.0028 0.0529 0.7594",
        "0.0199 0.0006 0.0246 0.9448",
    ],
    (3, "lstm"): [
        "0.0935 0.0145 0.1204 0.5553",
        "0.0468 0.0033 0.0577 0.7137",
        "0.0167 0.0004 0.0214 0.9581",
    ],
}


def main() -> None:
    run = Run(sys.argv[1])
    results = run.results
    for depth in (2, 3):
        print(
            f"\n{depth} layers\n\n| Data | Model | MAE | MSE | RMSE | R² |\n" + "| --- " * 6 + "|"
        )
        for at, data in enumerate(DATASETS):
            rows = results[(results["data"] == data) & (results["model.depth"] == depth)]
            dataset, _ = read_dataset(parse_trial(run.config(rows["trial"].iloc[0])).data)
            span = np.nanmax(dataset.values) - np.nanmin(dataset.values)
            # Errors in training standard deviations, rescaled to shares of the series' range.
            unit = (rows["test_mae_data"] / rows["test_mae"]).iloc[0] / span
            for model in ("rnn", "gru", "lstm", "naive"):
                own = rows if model == "naive" else rows[rows["model"] == model]
                mae, mse, r2 = (
                    own[f"{'naive_' * (model == 'naive')}test_{m}"] for m in ("mae", "mse", "r2")
                )
                cells = [f"{mae.mean() * unit:.4f}", f"{mse.mean() * unit**2:.5f}"]
                cells += [f"{np.sqrt(mse).mean() * unit:.4f}", f"{r2.mean():.4f}"]
                if model != "naive":
                    cells[3] += f" ± {r2.std():.4f}"
                    paper = PAPER[depth, model][at].split()
                    cells = [f"{a} ({b})" for a, b in zip(cells, paper, strict=True)]
                print(f"| {data} | {model} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

"""`rnn-jax backtest`."""

from rnn_jax.cli.arguments import flag, folder_and_options
from rnn_jax.compiler import tune_jax
from rnn_jax.errors import require
from rnn_jax.evaluation.left_out import describe_left_out
from rnn_jax.store.exports import Export
from rnn_jax.store.files import csv_text
from rnn_jax.store.run import Run


def run(arguments: list[str]) -> None:
    defaults = {"folds": "4", "stride": "1", "refit": "false"}
    folder, given = folder_and_options(
        "backtest", arguments, [*defaults, "trial", "data.path", "config-dir"]
    )
    options = defaults | given
    for key in ("folds", "stride"):
        require(options[key].isdecimal(), f"{key} must be a whole number, not '{options[key]}'.")
    refit = flag("refit", options["refit"])
    stored = Run(folder)
    name = stored.name(options.get("trial"))
    folds, stride = int(options["folds"]), int(options["stride"])
    stem = f"{name}_{folds}_folds_stride_{stride}" + ("_refit" if refit else "")
    table = Export(stored.folder.path / "backtests" / f"{stem}.csv", "scores")
    forecasts = Export(table.path.with_suffix(".parquet"), "backtest")

    tune_jax()
    from rnn_jax.experiments.backtest import backtest

    path = options.get("data.path")
    rows, scores = backtest(stored, name, folds, refit, stride, path=path)
    forecasts.write(rows.to_parquet(index=False))
    table.write(csv_text(scores.to_dict("records"), scores.columns))
    print(scores.to_string(index=False, float_format="{:.4g}".format))
    left_out = {k: v for k, v in stored.records[name].left_out.items() if k in ("of", "test_mse")}
    for line in describe_left_out(left_out):
        print(line)
    print(f"mse and mae are in training standard deviations. Results: {table.path}")

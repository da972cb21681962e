"""`rnn-jax backtest`."""

from rnn_jax.commands.arguments import folder_and_options, load_extensions
from rnn_jax.errors import require
from rnn_jax.runtime import tune_jax
from rnn_jax.store.files import csv_text, write_atomically
from rnn_jax.store.run import Run


def run(arguments: list[str]) -> None:
    defaults = {"folds": "4", "stride": "1", "refit": "false"}
    folder, given = folder_and_options("backtest", arguments, [*defaults, "trial", "config-dir"])
    options = defaults | given
    for key in ("folds", "stride"):
        require(options[key].isdecimal(), f"{key} must be a whole number, not '{options[key]}'.")
    refit = options["refit"].lower()
    require(refit in ("true", "false"), f"refit must be true or false, not '{refit}'.")
    stored = Run(folder)
    name = stored.name(options.get("trial"))

    tune_jax()
    load_extensions(options.get("config-dir"), stored.config(name)["model"])
    from rnn_jax.sweeping.backtest import backtest

    folds, stride = int(options["folds"]), int(options["stride"])
    rows, scores = backtest(stored, name, folds, refit == "true", stride)
    stem = f"{name}_{folds}_folds_stride_{stride}" + "_refit" * (refit == "true")
    path = stored.folder.path / "backtests" / f"{stem}.csv"
    path.parent.mkdir(exist_ok=True)
    write_atomically(path.with_suffix(".parquet"), rows.to_parquet(index=False))
    write_atomically(path, csv_text(scores.to_dict("records"), scores.columns))
    print(scores.to_string(index=False, float_format="{:.4g}".format))
    print(f"mse and mae are in training standard deviations. Results: {path}")

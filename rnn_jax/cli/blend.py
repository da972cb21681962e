"""`rnn-jax blend`."""

from pathlib import Path

from rnn_jax.cli.arguments import as_list, folder_and_options
from rnn_jax.compiler import tune_jax
from rnn_jax.errors import require
from rnn_jax.evaluation.ensemble import SHARES
from rnn_jax.experiments.blend import blend_trials
from rnn_jax.experiments.console import ranked_tables
from rnn_jax.store.run import Run


def run(arguments: list[str]) -> None:
    keys = "trials", "out", "data.path", "config-dir"
    folder, options = folder_and_options("blend", arguments, keys)
    require(options.get("out"), "Name a new folder for the blend: rnn-jax blend FOLDER out=NEW")
    tune_jax()
    names, out = as_list(options.get("trials", "")), Path(options["out"])
    blend_trials(Run(folder), names, out, None, options.get("data.path"))
    *_, name = (made := Run(out)).records
    shares = zip(made.members(name), made.weights(name)[SHARES], strict=True)
    print(ranked_tables(made.records.values()))
    print(f"Shares: {', '.join(f'{trial} {share:.2f}' for trial, share in shares)}")
    print(f"Results: {made.folder.path}")

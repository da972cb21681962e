"""`rnn-jax report`."""

from pathlib import Path

from rnn_jax.cli.arguments import as_list, folder_and_options
from rnn_jax.report.page import write_report
from rnn_jax.store.run import Run


def run(arguments: list[str]) -> None:
    keys = "reference", "tune", "out", "config-dir"
    folder, options = folder_and_options("report", arguments, keys)
    out = Path(options["out"]).expanduser() if "out" in options else None
    tuned = as_list(options["tune"]) if "tune" in options else None
    print(write_report(Run(folder), out, as_list(options.get("reference", "")), tuned))

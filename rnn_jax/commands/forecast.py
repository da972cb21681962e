"""`rnn-jax forecast`."""

import logging
from pathlib import Path
from typing import Any

from rnn_jax.commands.arguments import as_list, folder_and_options, load_extensions, output_path
from rnn_jax.errors import require
from rnn_jax.runtime import tune_jax
from rnn_jax.store.files import csv_text, write_atomically
from rnn_jax.store.run import Run

log = logging.getLogger(__name__)

# How a new file is written may differ from the training file. What is modelled may not.
_FILE_KEYS = "path sheet time missing_value decimal date_order timezone step aggregate"


def run(arguments: list[str]) -> None:
    keys = [*(f"data.{key}" for key in _FILE_KEYS.split()), "out", "plot", "trial", "config-dir"]
    folder, options = folder_and_options("forecast", arguments, keys)
    stored = Run(folder)
    name = stored.name(options.get("trial"))
    config = stored.config(name)
    file = {k.removeprefix("data."): _value(k, v) for k, v in options.items() if "." in k}
    out = output_path("out", options["out"], (".csv", ".parquet")) if "out" in options else None
    plot = (
        output_path("plot", options["plot"], (".png", ".svg", ".pdf"))
        if "plot" in options
        else None
    )
    if out and out.exists():
        inputs = [
            Path(p).expanduser().resolve() for p in (file.get("path"), config["data"]["path"]) if p
        ]
        own = (
            (stored.folder.path / "results.csv").resolve(),
            stored.folder.trial(name).parent.resolve(),
        )
        require(
            not any(out.resolve().is_relative_to(path) for path in (*inputs, *own)),
            f"out: {out} is the data or a part of the run, and would be lost. Name another file.",
        )

    tune_jax()
    load_extensions(options.get("config-dir"), config["model"])
    from rnn_jax.forecasting import forecast

    rows, dataset = forecast(stored, name, file=file)
    if out and out.suffix.lower() == ".parquet":
        write_atomically(out, rows.to_parquet(index=False))
    else:
        text = csv_text(rows.astype({"origin": str, "time": str}).to_dict("records"), rows.columns)
        write_atomically(out, text) if out else print(text, end="")
    if plot:
        from rnn_jax.report.series_plots import future_image

        write_atomically(plot, future_image(dataset, rows, plot.suffix[1:]))
    written = "".join(f"; wrote {path}" for path in (out, plot) if path)
    log.info("Trial %s forecasts %s to %s%s", name, rows["time"].min(), rows["time"].max(), written)


def _value(key: str, text: str) -> Any:
    if text == "null":
        return None
    is_list = key in ("data.time", "data.missing_value") and text.startswith("[")
    return as_list(text) if is_list else text

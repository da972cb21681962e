"""`rnn-jax forecast`."""

import logging
from typing import Any

from rnn_jax.cli.arguments import as_list, export, folder_and_options
from rnn_jax.compiler import tune_jax
from rnn_jax.store.files import csv_text
from rnn_jax.store.run import Run

log = logging.getLogger(__name__)

# How a new file is written may differ from the training file. What is modelled may not.
_FILE_KEYS = "path sheet header_row time time_format missing_value decimal date_order timezone"
_FILE_KEYS += " step aggregate empty_bins"


def run(arguments: list[str]) -> None:
    keys = [*(f"data.{key}" for key in _FILE_KEYS.split()), "out", "plot", "trial", "config-dir"]
    folder, options = folder_and_options("forecast", arguments, keys)
    stored = Run(folder)
    name = stored.name(options.get("trial"))
    file = {k.removeprefix("data."): _value(k, v) for k, v in options.items() if "." in k}
    out = export("out", options.get("out"), "forecast")
    plot = export("plot", options.get("plot"), "plot")

    tune_jax()
    from rnn_jax.forecasting import forecast

    rows, dataset = forecast(stored, name, file=file)
    if out and out.path.suffix.lower() == ".parquet":
        out.write(rows.to_parquet(index=False))
    else:
        text = csv_text(rows.astype({"origin": str, "time": str}).to_dict("records"), rows.columns)
        out.write(text) if out else print(text, end="")
    if plot:
        from rnn_jax.report.series_plots import future_image

        plot.write(future_image(dataset, rows, plot.path.suffix[1:]))
    written = "".join(f"; wrote {file.path}" for file in (out, plot) if file)
    log.info("Trial %s forecasts %s to %s%s", name, rows["time"].min(), rows["time"].max(), written)


def _value(key: str, text: str) -> Any:
    if text == "null":
        return None
    is_list = key in ("data.time", "data.missing_value") and text.startswith("[")
    return as_list(text) if is_list else text

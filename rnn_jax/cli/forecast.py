"""`rnn-jax forecast`."""

import logging
from pathlib import Path
from typing import Any

from rnn_jax.cli.arguments import as_list, export, flag, key_values
from rnn_jax.compiler import keep_off_accelerators, tune_jax
from rnn_jax.config.settings import keys_of
from rnn_jax.config.trial import DataConfig
from rnn_jax.errors import require
from rnn_jax.store.files import as_cell, csv_of_cells
from rnn_jax.store.run import Run

log = logging.getLogger(__name__)

# How a new file is written may differ from the training file. What is modelled may not.
_FILE_KEYS = "path sheet header_row time time_format missing_value decimal date_order timezone"
_FILE_KEYS += " step aggregate empty_bins"
_LIST_KEYS = ("data.time", "data.missing_value", "data.id", "data.target")


def run(arguments: list[str]) -> None:
    require(arguments, "Name a run folder, or a file: rnn-jax forecast data.path=FILE")
    has_run = "=" not in arguments[0] or Path(arguments[0]).is_dir()
    if has_run:
        require(
            not Path(arguments[0]).is_file(),
            f"{arguments[0]} is a file, not a run folder. To forecast it, write data.path=FILE.",
        )
        keys = [*(f"data.{key}" for key in _FILE_KEYS.split()), "trial", "refit", "config-dir"]
        options = key_values("forecast", arguments[1:], [*keys, "out", "plot"])
    else:
        keys = [f"data.{key}" for key in keys_of(DataConfig)]
        options = key_values(
            "forecast", arguments, ["data", *keys, "model.quantiles", "out", "plot"]
        )
    data = {k[5:]: _value(k, text) for k, text in options.items() if k.startswith("data.")}
    out = export("out", options.get("out"), "forecast")
    plot = export("plot", options.get("plot"), "plot")

    tune_jax()
    if has_run:
        stored, refit = Run(arguments[0]), flag("refit", options.get("refit", "true"))
        name = stored.name(options.get("trial"))
        from rnn_jax.forecasting.blend import open_trial  # slow to import

        needs_jax = any(stored.records[own].is_network for own in stored.members(name))
        if needs_jax and not refit:
            keep_off_accelerators()
        who, (rows, dataset) = (
            f"Trial {name}",
            open_trial(stored, name).forecast(None, data, refit),
        )
    else:
        require(data.get("path") or "data" in options, "Name a run folder, or add data.path=FILE.")
        from rnn_jax.forecasting.zero_shot import zero_shot

        keep_off_accelerators()
        levels = as_list(options["model.quantiles"]) if "model.quantiles" in options else None
        named = _named(options["data"]) if "data" in options else None
        who, (rows, dataset, _) = "The pretrained model", zero_shot(None, data, levels, named)
    if out and out.path.suffix.lower() == ".parquet":
        out.write(rows.to_parquet(index=False))
    else:
        text = csv_of_cells(rows.columns, zip(*(_cells(rows[name]) for name in rows), strict=True))
        out.write(text) if out else print(text, end="")
    if plot:
        from rnn_jax.report.series_plots import future_image

        plot.write(future_image(dataset, rows, plot.path.suffix[1:]))
    written = "".join(f"; wrote {file.path}" for file in (out, plot) if file)
    log.info("%s forecasts %s to %s%s", who, rows["time"].min(), rows["time"].max(), written)


def _named(name: str) -> DataConfig:
    from rnn_jax.experiments.compose import Composer  # Hydra is slow to import

    return Composer().trials([[f"data={name}"]])[0].trial.data


def _cells(column: Any) -> list[Any]:
    """Ids and times repeat, so each is made text only once."""
    if column.dtype.kind == "f":
        return column.tolist()
    codes, distinct = column.factorize()
    return distinct.astype(str).map(as_cell).to_numpy()[codes].tolist()


def _value(key: str, text: str) -> Any:
    if text == "null":
        return None
    is_list = key in _LIST_KEYS and text.startswith("[")
    return as_list(text) if is_list else text

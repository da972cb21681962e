"""`rnn-jax inspect`: shows how a file is read. It needs no JAX."""

import shlex

from rnn_jax.cli.arguments import export
from rnn_jax.config.settings import listed
from rnn_jax.data.problem import training_periods, with_derived_sizes
from rnn_jax.data.split import TRAIN, split_parts, with_feasible_split
from rnn_jax.experiments.compose import Composer
from rnn_jax.experiments.overrides import to_hydra
from rnn_jax.io.describe import describe_dataset, longest_gaps
from rnn_jax.io.read import read_dataset
from rnn_jax.store.results import label_text

_MOST_GAPS = 3


def run(arguments: list[str]) -> None:
    plots = [text.partition("=")[2] for text in arguments if text.startswith("plot=")]
    plot = export("plot", plots[-1] if plots else None, "plot")
    typed = [text if "=" in text else f"data.path={text}" for text in arguments]
    typed = [text for text in typed if not text.startswith("plot=")]
    ((trial, _),) = Composer().trials([[to_hydra(text, multirun=False) for text in typed]])
    dataset, config = read_dataset(trial.data)
    config = with_feasible_split(config, dataset)
    parts = split_parts(dataset, config)
    periods = training_periods(dataset, parts == TRAIN)
    sized = with_derived_sizes(config, dataset, parts, periods, trial.model.reach)

    print(*describe_dataset(dataset), sep="\n")
    gaps = [f"{n:,} from {dataset.times[at]}" for at, n in longest_gaps(dataset, _MOST_GAPS)]
    print("Longest gaps, in steps:", "; ".join(gaps) or "none")
    print("Periods in the training part, in steps:", ", ".join(map(str, periods)) or "none found")
    given = {text.partition("=")[0] for text in typed}
    found = [
        f"data.{key}={_names(value)}"
        for key in ("time", "target", "id", "history", "horizon")
        if (value := getattr(sized, key)) and f"data.{key}" not in given
    ]
    print("To train:\n  rnn-jax train", shlex.join([*typed, *found]))
    if plot:
        from rnn_jax.report.series_plots import series_image  # Matplotlib is slow to import

        plot.write(series_image(dataset, periods, plot.path.suffix[1:]))
        print("Plot:", plot.path)


def _names(value: int | str | tuple[str, ...]) -> str:
    if not isinstance(value, tuple):
        return str(value)
    return label_text([repr(name) if set(name) & set(",[]()") else name for name in listed(value)])

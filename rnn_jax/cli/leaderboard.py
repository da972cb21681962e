"""`rnn-jax leaderboard`."""

from pathlib import Path

from rnn_jax.cli.arguments import folder_and_options
from rnn_jax.compiler import tune_jax
from rnn_jax.store.exports import Export
from rnn_jax.store.run import Run


def run(arguments: list[str]) -> None:
    keys = "published", "reference", "config-dir"
    folder, options = folder_and_options("leaderboard", arguments, keys)
    stored = Run(folder)
    table = Export(stored.folder.path / "leaderboard.csv", "leaderboard")
    tune_jax()
    from rnn_jax.experiments.leaderboard import (  # slow to import
        PUBLISHED,
        leaderboard,
        mean_ratios,
    )
    from rnn_jax.report.tables import as_csv

    published = Path(options["published"]).expanduser() if "published" in options else None
    rows = leaderboard(stored, published)
    ratios = mean_ratios(rows, options.get("reference"))
    table.write(as_csv(rows))
    own = rows[~rows["model"].str.endswith(PUBLISHED)]
    print(own.to_string(index=False, float_format="{:.4g}".format), end="\n\n")
    print(ratios.reset_index().to_string(index=False, float_format="{:.3f}".format))
    print(f"Results: {table.path}")

"""Hides values on purpose, to study how models cope with missing data."""

from pathlib import Path

import numpy as np
from jaxtyping import Bool

from rnn_jax.config.trial import DataConfig, ReadConfig, Source
from rnn_jax.errors import require
from rnn_jax.io.series import Dataset
from rnn_jax.io.sources import fetch

SHORTEST_GAP, LONGEST_GAP = 5, 100


def removed_values(dataset: Dataset, config: DataConfig) -> Bool[np.ndarray, "steps columns"]:
    """Which values of the targets and past covariates to hide. It depends on no value."""
    removed, remove = np.zeros(dataset.values.shape, bool), config.remove
    if remove.rate == 0:
        return removed
    variables = dataset.targets + dataset.past
    if remove.masks:
        removed[:, : len(variables)] = _read_masks(config, variables, len(removed))
        return removed
    draw = _in_gaps if remove.kind == "gaps" else _at_random
    for series, length in enumerate(dataset.lengths):
        for column in range(len(variables)):
            rng = np.random.default_rng([remove.seed, series, column])
            hidden = draw(rng, length, round(remove.rate * length))
            removed[dataset.bounds[series] + hidden, column] = True
    return removed


def _at_random(rng: np.random.Generator, length: int, count: int) -> np.ndarray:
    return rng.permutation(length)[:count]


def _in_gaps(rng: np.random.Generator, length: int, count: int) -> np.ndarray:
    """Gaps that never touch, so that their lengths stay as drawn. The last is cut to fit."""
    lengths = rng.integers(SHORTEST_GAP, LONGEST_GAP + 1, count // SHORTEST_GAP + 1)
    lengths = lengths[: np.searchsorted(lengths.cumsum(), count) + 1]
    lengths[-1] = max(int(count - lengths[:-1].sum()), SHORTEST_GAP)
    kept = length - lengths.sum()
    require(
        kept > len(lengths),
        f"A series of {length} steps is too short for gaps at this rate. "
        "Lower data.remove.rate, or set data.remove.kind=random.",
    )
    kept_before = np.sort(rng.choice(kept - 1, len(lengths), replace=False)) + 1
    return np.repeat(kept_before, lengths) + np.arange(lengths.sum())


def _read_masks(config: DataConfig, variables: tuple[str, ...], steps: int) -> np.ndarray:
    """Columns named like `gaps_15` or `wind_gaps_15`, in which 1 marks a removed value."""
    from rnn_jax.io.files import read_table
    from rnn_jax.io.numbers import read_numbers  # a bare accelerator image lacks the readers

    path = Path(str(config.remove.masks))
    if config.remove.masks == "authors":
        file = config.source and config.source.masks
        require(file, f"data={config.name} has no masks by its authors. Unset data.remove.masks.")
        path = fetch(Source(file=str(file), hint="See docs/data.md for its origin."))
    table = read_table(path)
    variant = f"{config.remove.kind}_{round(config.remove.rate * 100):02}"
    names = [f"{v}_{variant}" if f"{v}_{variant}" in table.cells else variant for v in variables]
    columns = [table.column(name, "data.remove.rate") for name in names]
    masks = np.column_stack([read_numbers(table, name, ReadConfig()) for name in columns])
    require(
        len(masks) == steps or (config.limit and len(masks) > steps),
        f"data.remove.masks: {path.name} has {len(masks)} rows, but the series has {steps} steps. "
        "Give a row for each step.",
    )
    return masks[:steps] == 1

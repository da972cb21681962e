"""Turns each categorical covariate into an indicator for each level that training has seen."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rnn_jax.io.series import Dataset

MOST_LEVELS = 32

Levels = Mapping[str, Sequence[str]]


def training_levels(dataset: Dataset, training: np.ndarray) -> dict[str, tuple[str, ...]]:
    """The commonest ones. A rarer level, or a new one, has no indicator."""
    found = {}
    for name, levels in dataset.levels.items():
        codes = dataset.values[training, dataset.columns.index(name)]
        counts = np.bincount(codes[codes >= 0].astype(int), minlength=len(levels))
        commonest = np.argsort(-counts, kind="stable")[: min(MOST_LEVELS, np.count_nonzero(counts))]
        found[name] = tuple(levels[at] for at in sorted(commonest))
    return found


def indicator_names(levels: Levels) -> list[str]:
    return [f"{name}={level}" for name, own in levels.items() for level in own]


def with_indicators(dataset: Dataset, levels: Levels) -> Dataset:
    if not levels:
        return dataset
    columns, names = [], {}
    for name, values in zip(dataset.columns, dataset.values.T, strict=True):
        if name not in levels:
            columns.append(values)
            continue
        names[name] = indicator_names({name: levels[name]})
        codes = {level: code for code, level in enumerate(dataset.levels[name])}
        columns += [
            np.where(np.isnan(values), np.nan, values == codes.get(level, np.nan))
            for level in levels[name]
        ]
    past, future = (
        tuple(new for name in role for new in names.get(name, [name]))
        for role in (dataset.past, dataset.future)
    )
    return replace(dataset, values=np.column_stack(columns), past=past, future=future, levels={})

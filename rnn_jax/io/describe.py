"""Says in a few lines how a file was read."""

import numpy as np

from rnn_jax.io.series import Dataset


def describe_dataset(dataset: Dataset) -> list[str]:
    def title(name: str) -> str:
        levels = dataset.levels.get(name)
        return name if levels is None else f"{name} (a category with {len(levels)} levels)"

    roles = {"target": dataset.targets, "past": dataset.past, "future": dataset.future}
    columns = "; ".join(
        f"{role}: {', '.join(map(title, names))}" for role, names in roles.items() if names
    )
    missing = np.isnan(dataset.values[:, : len(dataset.targets)])
    count = f"{len(dataset.ids):,} series, " if len(dataset.ids) > 1 else ""
    return [
        *dataset.notes,
        f"{columns}; {count}{len(dataset.times):,} steps of {dataset.step} from "
        f"{dataset.times.min()} to {dataset.times.max()}; "
        f"{missing.sum():,} missing ({missing.mean():.1%})",
    ]


def longest_gaps(dataset: Dataset, most: int) -> list[tuple[int, int]]:
    """The first step and the length of the longest gaps in the first target."""
    missing = np.isnan(dataset.values[:, 0])
    continues = missing & np.roll(missing, 1) & (dataset.positions > 0)
    starts = np.flatnonzero(missing & ~continues)
    lengths = np.flatnonzero(missing & ~np.roll(continues, -1)) - starts + 1
    return [(int(starts[i]), int(lengths[i])) for i in np.argsort(-lengths, kind="stable")[:most]]

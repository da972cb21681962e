"""Cuts the series in time order, and lists the windows that belong to each part."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from rnn_jax.config.trial import DataConfig
from rnn_jax.errors import require
from rnn_jax.io.series import Dataset

PART_NAMES = ("training", "validation", "test")
TRAIN, VALID, TEST, UNUSED = range(4)


class Origins(NamedTuple):
    """For each part, the last step read by each of its windows.

    Without a validation part, `valid` is `train`: it then calibrates, but chooses nothing.
    """

    train: Int[np.ndarray, " windows"]
    valid: Int[np.ndarray, " windows"]
    test: Int[np.ndarray, " windows"]


def split_parts(dataset: Dataset, config: DataConfig) -> Int[np.ndarray, " steps"]:
    """The part of every step."""
    lengths = dataset.lengths
    if config.splits_by == "time" and len(lengths) > 1:
        cuts = _cuts_at_common_times(dataset, config)
    else:
        cuts = _cuts(lengths, config)
        if config.folds > 1:
            windows = np.maximum(cuts[:, 2] - cuts[:, 1] - _overlap(config), 0)
            first, last = _fold_bounds(windows, config)
            end = np.minimum(cuts[:, 1] + last + _overlap(config), cuts[:, 2])
            cuts = np.column_stack([cuts[:, 0] + first, cuts[:, 1] + first, end])
    sizes = np.diff(np.column_stack([0 * lengths, cuts, lengths]))
    return np.repeat(np.tile(np.arange(UNUSED + 1, dtype=np.int8), len(lengths)), sizes.ravel())


def _cuts(lengths: np.ndarray, config: DataConfig) -> Int[np.ndarray, "series 3"]:
    """Where each part ends. Whole step counts are taken from the start."""
    split = config.split
    if not config.splits_in_steps:
        shares = np.array([split[0], split[0] + split[1], 1])
        return np.floor(lengths[:, None] * shares + 1e-9).astype(int)
    require(
        sum(map(abs, split)) <= lengths.min(),
        f"data.split asks for {sum(map(abs, split)):.0f} steps, but the series has "
        f"{lengths.min()}. Lower the counts, or give shares such as [0.6,0.2,0.2].",
    )
    rest = lengths[:, None] - sum(split) if split[0] < 0 else np.zeros((len(lengths), 1))
    return (np.cumsum(split) + rest).astype(int)


def _cuts_at_common_times(dataset: Dataset, config: DataConfig) -> Int[np.ndarray, "series 3"]:
    """Shares are of all the panel's steps, so that one old series does not decide the cuts."""
    ranks, times = pd.factorize(dataset.times, sort=True)

    def steps_before(rank: int) -> np.ndarray:
        return np.bincount(dataset.series[ranks < rank], minlength=len(dataset.ids))

    if config.splits_in_steps:
        (ends,) = _cuts(np.array([len(times)]), config)
    else:
        (steps,) = _cuts(np.array([len(ranks)]), config)
        ends = np.searchsorted(np.bincount(ranks).cumsum(), steps, side="right")
    cuts = np.column_stack([steps_before(end) for end in ends])
    if config.folds == 1:
        return cuts
    position = dataset.positions
    is_first_target = (position > 0) & (position + _overlap(config) < cuts[dataset.series, 2])
    starts = np.r_[np.unique(ranks[is_first_target & (ranks >= ends[1])]), ends[2]]
    first, last = starts[list(_fold_bounds(len(starts) - 1, config))]
    end = np.minimum(steps_before(last) + _overlap(config), cuts[:, 2])
    return np.column_stack([steps_before(ends[0] + first - ends[1]), steps_before(first), end])


def _fold_bounds(windows: Any, config: DataConfig) -> tuple[Any, Any]:
    """A fold tests a run of the test part's windows; validation and training move up to it."""
    return -(-windows * config.fold // config.folds), -(
        -windows * (config.fold + 1) // config.folds
    )


def _overlap(config: DataConfig) -> int:
    return (config.horizon or 1) - 1


def find_origins(
    dataset: Dataset, parts: np.ndarray, usable: np.ndarray, config: DataConfig
) -> Origins:
    """The windows whose targets all lie in one part. `usable` marks steps with a known target.

    Training windows need a full history, unless that would cost half of a series' training part.
    """
    history, horizon = config.history or 1, config.horizon or 1
    longest = int(dataset.lengths.max())
    require(
        longest >= history + horizon,
        f"The series is too short: it has {longest} steps, but one window needs "
        f"{history + horizon}. Lower data.history ({history}) or data.horizon ({horizon}).",
    )
    series, count = dataset.series, len(parts) - horizon
    inside = (series[:count] == series[horizon:]) & (parts[1 : count + 1] == parts[horizon:])
    known = np.cumsum(usable)
    has_target = known[horizon:] > known[:count]
    train_steps = np.bincount(series[parts == TRAIN], minlength=len(dataset.ids))
    needed = np.minimum(history, np.maximum(1, (train_steps - horizon) // 2))
    trainable = has_target & (dataset.positions + 1 >= needed[series])[:count]

    found: list[np.ndarray] = []
    for part, name in enumerate(PART_NAMES):
        if part == VALID and not config.validates:
            found.append(found[TRAIN])
            continue
        belongs = inside & (parts[horizon:] == part)
        steps = int(np.bincount(series[parts == part], minlength=1).max())
        require(
            belongs.any(),
            f"The series is too short: its {name} part has {steps} steps, too few for a window "
            f"with horizon {horizon}. Lower data.horizon, change data.split, or give more rows.",
        )
        require(
            (belongs & (trainable if part == TRAIN else has_target)).any(),
            f"Every target in the {name} part is missing. Change data.split, or give more rows.",
        )
        origins = np.flatnonzero(belongs & trainable if part == TRAIN else belongs)
        found.append(origins.astype(np.int32))
    return Origins(*found)

"""Cuts the series in time order, and lists the windows that belong to each part."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from rnn_jax.config.trial import ALL_TRAINING, DataConfig
from rnn_jax.errors import require
from rnn_jax.io.series import Dataset

PART_NAMES = ("training", "validation", "test")
TRAIN, VALID, TEST, UNUSED = range(4)

_FEW_STEPS = 7


class Origins(NamedTuple):
    """For each part, the last step read by each of its windows.

    Without a validation part, `valid` are training windows: they calibrate, but choose nothing.
    """

    train: Int[np.ndarray, " windows"]
    valid: Int[np.ndarray, " windows"]
    test: Int[np.ndarray, " windows"]


def with_feasible_split(config: DataConfig, dataset: Dataset) -> DataConfig:
    """Series that cannot fill the default's three parts lose the test part, and then validation."""
    if config.split != DataConfig.split or config.folds > 1:
        return config
    horizon = config.horizon or 1
    two_parts = replace(config, split=(-1, horizon, 0))
    for own, least_training in ((config, horizon), (two_parts, max(horizon, _FEW_STEPS))):
        parts = split_parts(dataset, own)
        train, *scored = (_steps(dataset, parts == part) for part in range(2 + own.tests))
        if train.max() > least_training and all((s[train > 0] >= horizon).any() for s in scored):
            return own
    return replace(config, split=ALL_TRAINING)


def _steps(dataset: Dataset, chosen: np.ndarray) -> Int[np.ndarray, " series"]:
    return np.bincount(dataset.series[chosen], minlength=len(dataset.ids))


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
    if split[0] < 0 and not config.tests:  # a series too short to validate is all for training
        training = np.where(lengths > split[1], lengths - int(split[1]), lengths)
        return np.column_stack([training, lengths, lengths])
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
    dataset: Dataset, parts: np.ndarray, usable: np.ndarray, config: DataConfig, universal: bool
) -> Origins:
    """The windows whose targets all lie in one part. `usable` marks steps with a known target.

    Training windows need a full history, unless that would cost half of a series' training part.
    A `universal` model trains on part of a horizon too, and reads a series of any length.
    """
    history, horizon = config.history or 1, config.horizon or 1
    longest = int(dataset.lengths.max())
    require(
        longest >= history + horizon or universal,
        f"The series is too short: it has {longest} steps, but one window needs "
        f"{history + horizon}. Lower data.history ({history}) or data.horizon ({horizon}).",
    )
    series, count = dataset.series, max(len(parts) - horizon, 0)
    inside = (series[:count] == series[horizon:]) & (parts[1 : count + 1] == parts[horizon:])
    known = np.cumsum(usable)
    has_target = known[horizon:] > known[:count]
    train_steps = _steps(dataset, parts == TRAIN)
    needed = np.minimum(history, np.maximum(1, (train_steps - horizon) // 2))
    trainable = has_target & (dataset.positions + 1 >= needed[series])[:count]

    def windows(part: int, chosen: np.ndarray) -> np.ndarray:
        name, belongs = PART_NAMES[part], inside & (parts[horizon:] == part)
        require(
            belongs.any(),
            f"The series is too short: its {name} part has {_steps(dataset, parts == part).max()} "
            f"steps, too few for a window with horizon {horizon}. Lower data.horizon, change "
            "data.split, or give more rows.",
        )
        require(
            (belongs & chosen).any(),
            f"Every target in the {name} part is missing. Change data.split, or give more rows.",
        )
        return np.flatnonzero(belongs & chosen if part == TRAIN else belongs)

    if universal:
        is_late = dataset.positions >= np.clip(train_steps // 2, 1, history)[series]
        train = np.flatnonzero(is_late & usable & (parts == TRAIN)) - 1
        require(
            len(train),
            "The training part has too few values. Change data.split, or give more rows.",
        )
        whole = np.flatnonzero(inside & trainable & (parts[horizon:] == TRAIN))
    else:
        train = whole = windows(TRAIN, trainable)
    valid = windows(VALID, has_target) if config.validates else whole
    test = windows(TEST, has_target) if config.tests else train[:0]
    return Origins(*(origins.astype(np.int32) for origins in (train, valid, test)))

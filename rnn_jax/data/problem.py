"""A forecasting problem: the series, its split, its fitted preprocessing and its windows."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from rnn_jax.config import DataConfig
from rnn_jax.data.categories import training_levels, with_indicators
from rnn_jax.data.periods import find_periods
from rnn_jax.data.prepare import Preprocessing
from rnn_jax.data.remove import removed_values
from rnn_jax.data.scale import Units, fit_units, measurable
from rnn_jax.data.split import PART_NAMES, TEST, TRAIN, VALID, Origins, find_origins, split_parts
from rnn_jax.data.windows import Shape, Steps
from rnn_jax.errors import require
from rnn_jax.io.series import Dataset
from rnn_jax.io.step import DAY

Part = Literal["valid", "test"]
_SCORED_PARTS: dict[Part, int] = {"valid": VALID, "test": TEST}


@dataclass(frozen=True, eq=False)
class Problem:
    config: DataConfig  # with history, horizon, period and split_by filled in
    dataset: Dataset  # as read: removed values are still there
    parts: np.ndarray
    removed: np.ndarray
    periods: tuple[int, ...]
    preprocessing: Preprocessing
    units: Units
    counted: dict[Part, np.ndarray]  # the series and targets that scaled errors are taken over
    origins: Origins
    shape: Shape
    steps: Steps

    def target_steps(self, part: Part) -> np.ndarray:
        return getattr(self.origins, part)[:, None] + np.arange(1, self.shape.horizon + 1)

    def series_of(self, part: Part) -> np.ndarray:
        return self.dataset.series[getattr(self.origins, part)]

    def unscale(
        self, scaled: np.ndarray, part: Part, mean_factors: np.ndarray | None = None
    ) -> np.ndarray:
        """A part's forecasts in the data's own units."""
        origins, series = getattr(self.origins, part), self.series_of(part)
        return self.preprocessing.unscale(scaled, self.steps, origins, series, mean_factors)

    def actual(self, part: Part) -> np.ndarray:
        """True targets, or NaN. Removed values are unknown to validation, but the test has them."""
        at = np.s_[self.target_steps(part), : self.shape.targets]
        values = self.dataset.values[at]
        return values if part == "test" else np.where(self.removed[at], np.nan, values)

    @cached_property
    def checksum(self) -> str:
        """Identifies the values read and the values removed."""
        if not self.removed.any():
            return self.dataset.checksum()
        return hashlib.sha256(self.dataset.checksum().encode() + self.removed.tobytes()).hexdigest()

    @cached_property
    def task(self) -> str:
        """Equal for problems with the same validation and test targets, which alone compare."""
        count = self.shape.targets
        digest = hashlib.sha256(f"{self.dataset.checksum(count)} {self.shape.horizon}".encode())
        digest.update(self.parts.tobytes() + self.removed[:, :count].tobytes())
        return digest.hexdigest()[:8]


def make_problem(config: DataConfig, dataset: Dataset, reads_far: bool = False) -> Problem:
    """Checks the settings against the series, and fits all preprocessing on the training part."""
    parts = split_parts(dataset, config)
    training = parts == TRAIN
    levels = training_levels(dataset, training)
    dataset = with_indicators(dataset, levels)
    removed = removed_values(dataset, config)
    visible = replace(dataset, values=np.where(removed, np.nan, dataset.values))
    periods = training_periods(visible, training)
    config = with_derived_sizes(config, dataset, parts, periods, reads_far)
    assert config.history and config.horizon and config.period

    count = len(dataset.targets)
    scored = np.where((parts == TEST)[:, None], dataset.values, visible.values)[:, :count]
    usable = np.isfinite(scored).sum(axis=1) > 0
    origins = find_origins(dataset, parts, usable, config.history, config.horizon)
    preprocessing = Preprocessing.fit(config, visible, training, periods, levels)
    if preprocessing.unscaled is not None:
        teaches = (~preprocessing.unscaled[:, :count]).sum(axis=1) > 0
        origins = origins._replace(train=origins.train[teaches[dataset.series[origins.train]]])
        require(len(origins.train), _no_series_for(TRAIN))
    steps = preprocessing.steps(visible)
    shape = window_shape(config, steps, np.concatenate(origins), len(dataset.future))
    units = fit_units(dataset, training, config.period)
    counted: dict[Part, np.ndarray] = {}
    for name, part in _SCORED_PARTS.items():
        has_window = np.isin(dataset.series, dataset.series[origins[part]])
        at = ((parts == part) & has_window)[:, None] & ~np.isnan(scored)
        counted[name] = measurable(dataset, units, at)
        require(counted[name].any(), _no_series_for(part))
    return Problem(
        config,
        dataset,
        parts,
        removed,
        periods,
        preprocessing,
        units,
        counted,
        origins,
        shape,
        steps,
    )


def _no_series_for(part: int) -> str:
    return (
        f"No series that varies in the training part has a window in the {PART_NAMES[part]} part. "
        "Change data.split or, if the series' dates mean nothing, set data.split_by=series."
    )


def window_shape(config: DataConfig, steps: Steps, origins: np.ndarray, future: int) -> Shape:
    assert config.history and config.horizon
    return Shape(
        config.history,
        config.horizon,
        len(steps.change),
        pad=config.fill == "pad",
        short=bool((origins - steps.start[origins] + 1 < config.history).any()),
        difference=config.transform.endswith("difference"),
        future=future,
    )


def training_periods(dataset: Dataset, training: np.ndarray) -> tuple[int, ...]:
    first_target = np.split(dataset.values[:, 0], dataset.bounds[1:-1])
    lengths = np.bincount(dataset.series[training], minlength=len(dataset.ids))
    parts = [values[:n] for values, n in zip(first_target, lengths, strict=True) if n]
    return find_periods(parts, dataset.step) if parts else ()


def with_derived_sizes(
    config: DataConfig,
    dataset: Dataset,
    parts: np.ndarray,
    periods: tuple[int, ...],
    reads_far: bool,
) -> DataConfig:
    """Fills in the period, horizon, history and kind of split that the user left open."""
    train, valid, test = np.bincount(parts, minlength=4)[:3] // len(dataset.ids)
    period = config.period or (periods[0] if periods else 1)
    cycle = next(iter(dataset.step.cycles), period)
    weekly = dataset.step.duration == 7 * DAY
    horizon = config.horizon or max(1, min(4 if weekly else cycle, 48, min(valid, test) // 4))
    wanted = max(2 * period if period <= 100 else 0, 2 * horizon, 12)
    if reads_far:
        longest = max((p for p in (period, *periods) if p <= 400 and 8 * p <= train), default=1)
        wanted = max(2 * longest, 4 * horizon, 48)
    history = config.history or max(1, min(wanted, train // 3))
    sizes = {"period": int(period), "horizon": int(horizon), "history": int(history)}
    return replace(config, **sizes, split_by=config.splits_by)  # type: ignore[arg-type]

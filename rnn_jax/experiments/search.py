"""Random and TPE search through Optuna's ask and tell, a population at a time.

The sampler is seeded and is told only stored results. A resumed search therefore replays its
earlier questions against the run folder, and needs no state of its own.
"""

import itertools
import logging
import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import optuna
from hydra.core.override_parser.types import IntervalSweep, Override

from rnn_jax.config.run import SearchConfig
from rnn_jax.errors import require
from rnn_jax.experiments.compose import Composer
from rnn_jax.experiments.grid import check_count, grid, listed_values
from rnn_jax.experiments.overrides import setting_key
from rnn_jax.store.folder import Record

log = logging.getLogger(__name__)


def run_search(
    config: SearchConfig,
    overrides: list[Override],
    composer: Composer,
    launch: Callable[[Sequence[Sequence[str]]], list[Record]],
) -> None:
    """Tries `config.trials` settings. Seeds are not searched: each setting runs with all."""
    space = [o for o in overrides if o.is_sweep_override() and o.key_or_group != "seed"]
    repeats = grid([override for override in overrides if override not in space])
    check_count(config.trials * len(repeats))
    require(
        space,
        f"search.method={config.method} has nothing to search. Give a key a list or a range, "
        "such as 'train.lr=tag(log,interval(1e-4,1e-2))'.",
    )
    distributions = {override.get_key_element(): _distribution(override) for override in space}
    composer.expect(_choices_of_parts(overrides))
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(config.seed)
    batch = config.trials  # random draws need no answers, so they form one population
    if config.method == "tpe":
        batch = config.batch
        sampler = optuna.samplers.TPESampler(
            seed=config.seed, n_startup_trials=max(batch, 8), constant_liar=True
        )
    elif config.batch != SearchConfig.batch:
        log.info("search.batch is skipped: a random search draws all its settings at once.")
    study = optuna.create_study(sampler=sampler)

    for start in range(0, config.trials, batch):
        asked = [study.ask(distributions) for _ in range(min(batch, config.trials - start))]
        drawn = [
            [f"{key}={_typed(value, distributions[key])}" for key, value in trial.params.items()]
            for trial in asked
        ]
        records = launch([[*repeat, *values] for values in drawn for repeat in repeats])
        if not records:  # a dry run can list only the first population
            return
        require(
            config.method == "random" or len({(r.task, r.metric) for r in records}) == 1,
            "TPE compares validation errors, but these trials have different targets or metrics. "
            "Search one dataset, horizon, split and train.metric at a time.",
        )
        for at, trial in enumerate(asked):
            own = records[at * len(repeats) : (at + 1) * len(repeats)]
            errors = [record.validation_error for record in own]
            study.tell(trial, fmean(float("inf") if e is None else e for e in errors))


def _choices_of_parts(overrides: list[Override]) -> list[list[str]]:
    """A job for each choice of the models and parts whose own settings are given too."""
    keys, axes = list(map(setting_key, overrides)), []
    for key, override in zip(keys, overrides, strict=True):
        if not override.is_sweep_override():
            axes.append([str(override.input_line)])
            continue
        sweep, values = override.value(), list[object]()
        values += [_middle(sweep)] if isinstance(sweep, IntervalSweep) else listed_values(override)
        has_settings = any(other.startswith(f"{key.removesuffix('._target_')}.") for other in keys)
        axes.append(
            [f"{override.get_key_element()}={v}" for v in values[: None if has_settings else 1]]
        )
    return list(map(list, itertools.product(*axes)))


def _middle(sweep: Any) -> float:
    total = sweep.start + sweep.end  # an end itself may be refused, as in interval(0,1)
    return total // 2 if isinstance(total, int) else total / 2


def _distribution(override: Override) -> optuna.distributions.BaseDistribution:
    sweep = override.value()
    if not isinstance(sweep, IntervalSweep):
        return optuna.distributions.CategoricalDistribution(listed_values(override))
    low, high, log = sweep.start, sweep.end, "log" in sweep.tags
    assert low is not None and high is not None
    require(
        low <= high and math.isfinite(high - low) and (low > 0 or not log),
        f"{setting_key(override)}: the range {low} to {high} must be finite and rise"
        + (", and start above 0 on a log scale." if log else "."),
    )
    if isinstance(low, int) and isinstance(high, int):
        return optuna.distributions.IntDistribution(low, high, log=log)
    return optuna.distributions.FloatDistribution(low, high, log=log)


def _typed(value: float | str, distribution: optuna.distributions.BaseDistribution) -> str:
    """A real number has four digits, unless rounding would take it to an end of its range."""
    if isinstance(distribution, optuna.distributions.FloatDistribution):
        rounded = f"{value:.4g}"
        if distribution.low < float(rounded) < distribution.high:
            return rounded
    return str(value)

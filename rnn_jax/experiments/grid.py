"""Expands swept overrides into the jobs of a grid."""

import itertools
import math

from hydra.core.override_parser.types import Override, RangeSweep

from rnn_jax.errors import require
from rnn_jax.experiments.overrides import setting_key

MAX_TRIALS = 100_000


def grid(overrides: list[Override]) -> list[list[str]]:
    fixed = [str(o.input_line) for o in overrides if not o.is_sweep_override()]
    swept = [o for o in overrides if o.is_sweep_override()]
    axes = [[f"{o.get_key_element()}={value}" for value in listed_values(o)] for o in swept]
    check_count(math.prod(map(len, axes)))
    return [[*fixed, *combination] for combination in itertools.product(*axes)]


def listed_values(override: Override) -> list[str]:
    """The values of a list, a `range` or a `glob`, as they would be typed."""
    key, sweep = setting_key(override), override.value()
    require(
        override.is_discrete_sweep(),
        f"{key} is a range, which a grid cannot list. "
        "Set search.method=random or search.method=tpe, or list the values.",
    )
    require(
        not isinstance(sweep, RangeSweep) or sweep.step,
        f"{key} is a range in steps of 0. Give another step.",
    )
    values = list(itertools.islice(override.sweep_string_iterator(), MAX_TRIALS + 1))
    require(values, f"{key} is swept over no values. Give at least one.")
    require(
        len(values) <= MAX_TRIALS,
        f"{key} is swept over more than {MAX_TRIALS:,} values. "
        "Give fewer, or an interval with search.method=random.",
    )
    return values


def check_count(trials: int) -> None:
    require(
        trials <= MAX_TRIALS,
        f"This sweep has more than {MAX_TRIALS:,} trials, which is the limit. "
        "Sweep fewer values, or sample fewer with search.method=random and search.trials.",
    )

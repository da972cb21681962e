"""Compares the arms that several tasks have in common."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rnn_jax.evaluation.significance import Comparison, pooled
from rnn_jax.report.comparison import REFERENCE, Task, arm_name, compared, fits, verdicts
from rnn_jax.report.study import Study
from rnn_jax.store.results import Setting


@dataclass(frozen=True, eq=False)
class Across:
    tasks: list[Task]
    errors: pd.DataFrame  # mean test errors, by arm and task
    table: pd.DataFrame  # a row for each arm, in the order of their mean rank on validation
    reference: str
    left_out: list[str]  # arms that some task lacks

    def with_errors(self) -> pd.DataFrame:
        return self.table.merge(
            self.errors, left_on="arm", right_index=True, suffixes=("", " error")
        )


def across_tasks(study: Study, tasks: list[Task], reference: Sequence[str]) -> Across | None:
    """None unless two tasks share two arms. A task with one arm compares nothing."""
    tasks = [task for task in tasks if len(task.arms) > 1]
    keys = {key for task in tasks for key in task.keys if key not in task.tuned}
    arms: dict[str, dict[Task, Setting]] = {}
    for task in tasks:
        for arm in task.arms:
            name = arm_name({key: value for key, value in arm.labels.items() if key in keys})
            arms.setdefault(name, {}).setdefault(task, arm)
    common = {name: own for name, own in arms.items() if len(own) == len(tasks)}
    if len(tasks) < 2 or len(common) < 2:
        return None

    def by_task(value: Callable[[Task, Setting], float]) -> pd.DataFrame:
        rows = {name: [value(task, own[task]) for task in tasks] for name, own in common.items()}
        return pd.DataFrame.from_dict(rows, "index", columns=[task.title for task in tasks])

    order = by_task(lambda _, arm: arm.error).rank().mean(axis=1).sort_values(kind="stable").index
    errors = by_task(lambda task, arm: arm.mean(task.column)).loc[order]
    asked = [
        name
        for name in order
        if any(fits(arm, reference) or arm.best.name in reference for arm in common[name].values())
    ]
    chosen = (asked or order)[0]
    others = [name for name in order if name != chosen]
    tests = [
        (
            _pooled(study, common[name], common[chosen]),
            [*common[name].values()],
            [*common[chosen].values()],
        )
        for name in others
    ]
    judged = dict(zip(others, verdicts(tests), strict=True))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.exp(np.log(errors / errors.loc[chosen]).mean(axis=1, skipna=False))
    seconds = by_task(lambda _, arm: arm.seconds)
    parameters = by_task(lambda _, arm: study.parameters(arm.best.name))
    table = pd.DataFrame(
        {
            "arm": name,
            "ratio": ratios[name],
            **judged.get(name, REFERENCE),
            "mean_rank": errors.rank().loc[name].mean(),
            "parameters": round(parameters.loc[name].mean()),
            "seconds": seconds.loc[name].sum(),
        }
        for name in order
    )
    return Across(tasks, errors, table, chosen, [name for name in arms if name not in common])


def _pooled(
    study: Study, arm: dict[Task, Setting], reference: dict[Task, Setting]
) -> Comparison | str:
    tests = [compared(study, task, arm[task], reference[task]) for task in arm]
    for test in tests:
        if isinstance(test, str):
            return test
    on_series = Counter(task.series for task in arm)
    return pooled(tests, [on_series[task.series] for task in arm])  # type: ignore[arg-type]

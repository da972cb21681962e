"""Ranks the settings of each task, and compares them with a reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rnn_jax.errors import choices, require
from rnn_jax.evaluation.significance import LEVEL, Comparison, compare, half_interval, holm
from rnn_jax.store.results import Setting, describe, ranked, split_labels
from rnn_jax.store.run import UNTESTED, Run

NEEDS_SEEDS = "more seeds needed"
_METRICS = ("test_mae", "test_r2", "test_mase", "test_pinball", "test_coverage")


@dataclass(frozen=True, eq=False)
class Task:
    """Settings that were scored on the same targets, best first."""

    title: str
    shared: dict[str, Any]
    keys: list[str]  # in which the settings differ
    settings: list[Setting]
    arms: list[Setting]  # the best setting for each choice of the keys that are not tuned
    reference: Setting
    tuned: tuple[str, ...]

    @property
    def metric_title(self) -> str:
        name = (self.reference.metric or "").removeprefix("valid_").upper()
        return f"Validation {name}" if name else "No validation part"

    def name(self, setting: Setting, without: tuple[str, ...] = ()) -> str:
        """An arm's name, which leaves out the tuned keys."""
        shown = set(self.keys) - {*self.tuned, *without}
        labels = {key: value for key, value in setting.labels.items() if key in shown}
        model = str(labels.pop("model", ""))
        return f"{model} {describe(labels)}".strip() or setting.best.name


def find_tasks(run: Run, reference: Sequence[str], tuned: Sequence[str] | None) -> list[Task]:
    """`reference` holds key=value pairs or a trial's name; the best setting that fits is used.

    Keys in `tuned` are decided on validation within each arm. By default that is train.lr, if
    anything else is swept.
    """
    by_task = ranked(run.records.values())
    require(by_task, f"No trial in {run.folder.path} is done. Train again with the same out.")
    by_task = {task: settings for task, settings in by_task.items() if settings[0].best.tested}
    require(by_task, UNTESTED)
    swept = {key for record in run.records.values() for key in record.labels}
    for key in tuned or ():
        require(key in swept, f"tune: {key} was not swept. {choices(key, sorted(swept))}")
    tasks = []
    for settings in by_task.values():
        shared, keys = split_labels(settings)
        require(settings[0].metric or not tuned, "tune needs a validation part. Leave it out.")
        usual = ["train.lr"] if len(keys) > 1 and settings[0].metric else []
        own_tuned = tuple(usual if tuned is None else tuned)
        arms: dict[str, Setting] = {}
        for setting in settings:
            arm = {k: v for k, v in setting.labels.items() if k not in own_tuned}
            arms.setdefault(describe(arm), setting)
        named = [s for s in settings if [r for r in s.done if [r.name] == list(reference)]]
        fitting = named or [s for s in arms.values() if _fits(s, reference)]
        chosen = (fitting or settings)[0]
        if chosen not in arms.values():
            arms[chosen.best.name] = chosen
        data = run.config(chosen.best.name)["data"]
        title = describe(shared) or f"{data['name']}: {data['target']}".removeprefix("file: ")
        tasks.append(Task(title, shared, keys, settings, list(arms.values()), chosen, own_tuned))
    known = {describe({k: v}) for r in run.records.values() for k, v in r.labels.items()}
    require(
        any(_fits(t.reference, reference) or t.reference.best.name in reference for t in tasks)
        or (len(reference) == 1 and reference[0] in run.records),
        f"reference: no finished trial has {' '.join(reference)}. "
        f"{choices(' '.join(reference), sorted(known) or run.records)}",
    )
    return tasks


def _fits(setting: Setting, reference: Sequence[str]) -> bool:
    def same(label: Any, typed: str) -> bool:
        try:
            return float(label) == float(typed)
        except (TypeError, ValueError):
            return str(label) == typed

    pairs = (text.partition("=") for text in reference)
    return all(k in setting.labels and same(setting.labels[k], value) for k, _, value in pairs)


def origin_losses(run: Run, setting: Setting, counts: np.ndarray) -> np.ndarray | None:
    """Each seed's squared errors, summed by origin time. None if one seed cannot show its noise."""
    records = setting.done
    if not records[0].seeded:
        records = records[:1]
    elif len(records) == 1:
        return None
    arrays = [run.arrays(record.name) for record in records]
    origins = arrays[0]["window_origins"]
    sums = [np.bincount(origins, np.nan_to_num(a["window_losses"]) * counts) for a in arrays]
    return np.array(sums)[:, np.bincount(origins, counts) > 0]


def comparison_table(run: Run, task: Task) -> pd.DataFrame:
    name = task.reference.best.name
    horizon, counts = run.config(name)["data"]["horizon"], run.window_counts(name)
    baseline = origin_losses(run, task.reference, counts)
    tests: dict[Setting, Comparison] = {}
    verdicts = {task.reference: "reference"}
    for arm in (arm for arm in task.arms if arm is not task.reference):
        if baseline is None or (losses := origin_losses(run, arm, counts)) is None:
            verdicts[arm] = NEEDS_SEEDS
        elif test := compare(losses, baseline, horizon):
            tests[arm] = test
        else:
            verdicts[arm] = "too few windows to test"
    adjusted = dict(zip(tests, holm(np.array([t.p_value for t in tests.values()])), strict=True))
    rows = []
    for rank, arm in enumerate(task.arms, 1):
        p_value = adjusted.get(arm, np.nan)
        low, high = tests[arm].interval() if arm in tests else (np.nan, np.nan)
        errors = np.array(arm.values("test_mse"))
        rows.append(
            {
                "rank": rank,
                "trial": arm.best.name,
                **{key: arm.labels.get(key, "") for key in task.keys},
                "seeds": len(errors),
                **{name: arm.mean(name) for name in (arm.metric, "valid_mse") if name},
                "test_mse": errors.mean(),
                "interval": half_interval(errors),
                "seed_sd": errors.std(ddof=1) if len(errors) > 1 else np.nan,
                "ratio": errors.mean() / (task.reference.mean("test_mse") or np.nan),
                "ratio_low": low,
                "ratio_high": high,
                "p_holm": p_value,
                "verdict": verdicts.get(arm) or _verdict(arm, task.reference, tests[arm], p_value),
                **{name: arm.mean(name) for name in _METRICS},
            }
        )
    return pd.DataFrame(rows)


def _verdict(arm: Setting, reference: Setting, test: Comparison, p_value: float) -> str:
    if not p_value < LEVEL:
        return "not significant"
    winner = arm if test.ratio < 1 else reference
    if any(record.status == "diverged" for record in winner.trials):  # only its lucky seeds count
        return "some seeds diverged"
    return "better" if winner is arm else "worse"

"""Ranks the settings of each task, and compares them with a reference."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from rnn_jax.config.trial import Metric
from rnn_jax.errors import choices, require
from rnn_jax.evaluation.significance import LEVEL, Comparison, compare, half_interval, holm
from rnn_jax.report.study import Study
from rnn_jax.store.results import Setting, describe, ranked, split_labels
from rnn_jax.store.run import UNTESTED

NEEDS_SEEDS = "more seeds needed"
REFERENCE = {"ratio_low": np.nan, "ratio_high": np.nan, "p_holm": np.nan, "verdict": "reference"}
METRIC_TITLES = {"mse": "MSE", "mae": "MAE", "mase": "MASE", "smape": "sMAPE"}
METRIC_TITLES |= {
    "mse_data": "MSE, unscaled",
    "mae_data": "MAE, unscaled",
    "pinball": "pinball loss",
}
_COLUMNS = ("test_mse", "test_mae", "test_r2", "test_mase", "test_pinball", "test_coverage")


@dataclass(frozen=True, eq=False)
class Task:
    """Settings that were scored on the same targets, best first."""

    title: str
    series: str  # equal for tasks that differ only in the values removed, the horizon or the split
    horizon: int
    shared: dict[str, Any]
    keys: list[str]  # in which the settings differ
    settings: list[Setting]
    arms: list[Setting]  # the best setting for each choice of the keys that are not tuned
    reference: Setting
    tuned: tuple[str, ...]
    metric: str  # that of the verdicts

    @property
    def column(self) -> str:
        return f"test_{self.metric}"

    @property
    def metric_title(self) -> str:
        name = (self.reference.metric or "").removeprefix("valid_")
        return f"Validation {METRIC_TITLES[name]}" if name else "No validation part"

    def arm_labels(self, setting: Setting) -> dict[str, Any]:
        return {k: v for k, v in setting.labels.items() if k in self.keys and k not in self.tuned}

    def name(self, setting: Setting, without: tuple[str, ...] = ()) -> str:
        """An arm's name, which leaves out the tuned keys."""
        labels = {k: value for k, value in self.arm_labels(setting).items() if k not in without}
        return arm_name(labels) or setting.best.name

    def rivals(self, *free: str) -> dict[Setting, list[Setting]]:
        """For each setting, those that differ only in tuned keys and `free` ones, best first."""
        groups: dict[str, list[Setting]] = defaultdict(list)
        rivals = {}
        for setting in self.settings:
            fixed = {k: v for k, v in self.arm_labels(setting).items() if k not in free}
            rivals[setting] = groups[describe(fixed)]
            rivals[setting].append(setting)
        return rivals


def arm_name(labels: dict[str, Any]) -> str:
    others = {key: value for key, value in labels.items() if key != "model"}
    return f"{labels.get('model', '')} {describe(others)}".strip()


def find_tasks(
    study: Study, reference: Sequence[str], tuned: Sequence[str] | None, metric: str | None = None
) -> list[Task]:
    """`reference` holds key=value pairs or a trial's name; the best setting that fits is used.

    Keys in `tuned` are decided on validation within each arm. By default that is train.lr, if
    anything else is swept. `metric` both ranks and judges; without it, train.metric ranks.
    """
    by_task = _scored_settings(study, metric)
    swept = {key for record in study.records.values() for key in record.labels}
    for key in tuned or ():
        require(key in swept, f"tune: {key} was not swept. {choices(key, sorted(swept))}")
    tasks = []
    for settings in by_task:
        shared, keys = split_labels(settings)
        require(settings[0].metric or not tuned, "tune needs a validation part. Leave it out.")
        usual = ["train.lr"] if len(keys) > 1 and settings[0].metric else []
        own_tuned = tuple(usual if tuned is None else tuned)
        arms: dict[str, Setting] = {}
        for setting in settings:
            arm = {k: v for k, v in setting.labels.items() if k not in own_tuned}
            arms.setdefault(describe(arm), setting)
        named = [s for s in settings if [r for r in s.done if [r.name] == list(reference)]]
        fitting = named or [s for s in arms.values() if fits(s, reference)]
        chosen = (fitting or settings)[0]
        if chosen not in arms.values():
            arms[chosen.best.name] = chosen
        series = _series_title(data := study.config(chosen.best.name)["data"])
        facts = {k: v for k, v in shared.items() if k.startswith("data") or len(study.runs) == 1}
        is_named = len(study.runs) == 1 and facts
        title = describe(facts) if is_named else f"{series} {describe(facts)}".strip()
        rest = settings, list(arms.values()), chosen, own_tuned, metric or "mse"
        tasks.append(Task(title, series, data["horizon"], shared, keys, *rest))
    known = {describe({k: v}) for r in study.records.values() for k, v in r.labels.items()}
    require(
        any(fits(t.reference, reference) or t.reference.best.name in reference for t in tasks)
        or (len(reference) == 1 and reference[0] in study.records),
        f"reference: no finished trial has {' '.join(reference)}. "
        f"{choices(' '.join(reference), sorted(known) or study.records)}",
    )
    titles = Counter(task.title for task in tasks)
    return [
        replace(t, title=f"{t.title} (task {t.reference.best.task})") if titles[t.title] > 1 else t
        for t in tasks
    ]


def _scored_settings(study: Study, metric: str | None) -> list[list[Setting]]:
    """For each task, best first. With a metric, only the trials that have it."""
    records = list(study.records.values())
    folders = ", ".join(str(run.folder.path) for run in study.runs)
    require(ranked(records), f"No trial in {folders} is done. Train again with the same out.")
    require(any(record.tested and record.status == "done" for record in records), UNTESTED)
    if metric:
        known = get_args(Metric)
        require(metric in known, f"metric cannot be '{metric}'. {choices(metric, known)}")
        column = f"test_{metric}"
        records = [r for r in records if not r.has_results or r.metrics.get(column) is not None]
    tasks = [own for own in ranked(records, metric).values() if own[0].best.tested]
    require(tasks, f"No trial has a test {metric}. Choose another metric, or leave it out.")
    return tasks


def _series_title(data: dict[str, Any]) -> str:
    if data["name"] not in ("file", "frame"):
        return data["name"]
    targets = data["target"] if isinstance(data["target"], list) else [data["target"]]
    what = ", ".join(targets) if len(targets) < 4 else f"{len(targets)} targets"
    return f"{Path(data['path']).stem}: {what}" if data["path"] else what


def fits(setting: Setting, reference: Sequence[str]) -> bool:
    def same(label: Any, typed: str) -> bool:
        try:
            return float(label) == float(typed)
        except (TypeError, ValueError):
            return str(label) == typed

    pairs = (text.partition("=") for text in reference)
    return all(k in setting.labels and same(setting.labels[k], value) for k, _, value in pairs)


def compared(study: Study, task: Task, arm: Setting, reference: Setting) -> Comparison | str:
    """The test of one against the other, or why there is none."""
    sides = []
    for setting in (arm, reference):
        records = setting.done if setting.done[0].seeded else setting.done[:1]
        if records[0].seeded and len(records) == 1:  # one seed cannot show its noise
            return NEEDS_SEEDS
        losses = [study.origin_losses(record.name, task.metric) for record in records]
        if any(own is None for own in losses):
            return "an earlier release kept only the MSE"
        sides.append(np.array(losses))
    if sides[0].shape[1] != sides[1].shape[1]:  # the MASE of another period leaves out other series
        return "scored on other series"
    return compare(sides[0], sides[1], task.horizon) or "too few windows to test"


def comparison_table(study: Study, task: Task) -> pd.DataFrame:
    others = [arm for arm in task.arms if arm is not task.reference]
    tests = [(compared(study, task, a, task.reference), [a], [task.reference]) for a in others]
    judged = dict(zip(others, verdicts(tests), strict=True))
    rows = []
    for rank, arm in enumerate(task.arms, 1):
        errors = np.array(arm.values(task.column))
        rows.append(
            {
                "rank": rank,
                "trial": arm.best.name,
                **{key: arm.labels.get(key, "") for key in task.keys},
                "seeds": len(errors),
                **{name: arm.mean(name) for name in (arm.metric, "valid_mse") if name},
                task.column: errors.mean(),
                "interval": half_interval(errors),
                "seed_sd": errors.std(ddof=1) if len(errors) > 1 else np.nan,
                "ratio": errors.mean() / (task.reference.mean(task.column) or np.nan),
                **judged.get(arm, REFERENCE),
                **{name: arm.mean(name) for name in _COLUMNS if name != task.column},
                "parameters": study.parameters(arm.best.name),
                "seconds": arm.seconds,
            }
        )
    return pd.DataFrame(rows)


def verdicts(
    tests: Sequence[tuple[Comparison | str, Sequence[Setting], Sequence[Setting]]],
) -> list[dict[str, Any]]:
    """For a table's rows. Each has its test, its own settings and the reference's."""
    p_values = [np.nan if isinstance(test, str) else test.p_value for test, _, _ in tests]
    rows = []
    for (test, own, reference), p_value in zip(tests, holm(np.array(p_values)), strict=True):
        if isinstance(test, str):
            rows.append(REFERENCE | {"verdict": test})
            continue
        verdict, winner = ("better", own) if test.ratio < 1 else ("worse", reference)
        if not p_value < LEVEL:
            verdict = "not significant"
        elif any(r.status == "diverged" for setting in winner for r in setting.trials):
            verdict = "some seeds diverged"  # only its lucky seeds count
        rows.append(dict(zip(REFERENCE, (*test.interval(), p_value, verdict), strict=True)))
    return rows

"""The results table, and the ranking of settings by their mean validation error over seeds."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from rnn_jax.store.folder import Record

_FACTS = ("epochs", "best_epoch", "seconds", "device", "task", "error")


def label_text(value: Any) -> Any:
    """A swept value as it is typed on the command line."""
    if isinstance(value, list | tuple):
        return "[" + ",".join(str(label_text(item)) for item in value) + "]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{label_text(item)}" for key, item in value.items()) + "}"
    return json.dumps(value) if value is None or isinstance(value, bool) else value


def results_table(records: Iterable[Record]) -> tuple[list[dict[str, Any]], list[str]]:
    """The rows and columns of results.csv: every trial that has ended."""
    ended = [record for record in records if record.status]
    labels = [key for record in ended for key in record.labels]
    metrics = [key for record in ended for key in record.metrics]
    columns = ["trial", "status", *labels, "valid_mse", "test_mse", *metrics, *_FACTS]
    rows = [
        {
            "trial": record.name,
            "status": record.status,
            **{key: label_text(value) for key, value in record.labels.items()},
            **record.metrics,
            **{fact: getattr(record, fact) for fact in _FACTS},
        }
        for record in ended
    ]
    return rows, list(dict.fromkeys(columns))


@dataclass(frozen=True, eq=False)
class Setting:
    """Trials that differ only in their seed."""

    labels: dict[str, Any]
    trials: list[Record]
    metric: str | None  # the column that ranks it, such as valid_mse; None without validation

    @property
    def error(self) -> float:
        return self.mean(self.metric) if self.metric else 0

    @property
    def done(self) -> list[Record]:
        return [record for record in self.trials if record.status == "done"]

    @property
    def best(self) -> Record:
        return min(self.done, key=lambda record: record.metrics.get(self.metric or "") or 0)

    @property
    def seconds(self) -> float:
        """Of one trial's training."""
        return fmean(record.seconds or 0 for record in self.done)

    def values(self, metric: str) -> list[float]:
        values = (record.metrics.get(metric) for record in self.done)
        return [float("nan") if value is None else value for value in values]

    def mean(self, metric: str) -> float:
        return fmean(self.values(metric))


def settings_by_task(
    records: Iterable[Record], metric: str | None = None
) -> dict[str, list[Setting]]:
    """Without `metric`, train.metric compares a task's trials or, where that differs, the MSE."""
    by_task, tasks = defaultdict(list), {}
    for record in records:
        by_task[record.task].append(record)
    for task, own in by_task.items():
        usual = own[0].metric if len({record.metric for record in own}) == 1 else "mse"
        validates = all("valid_mse" in record.metrics for record in own if record.has_results)
        settings: dict[str, Setting] = {}
        for record in own:
            labels = {k: label_text(v) for k, v in record.labels.items() if _applies(k, record)}
            new = Setting(labels, [], f"valid_{metric or usual}" if validates else None)
            trials = settings.setdefault(json.dumps(labels, sort_keys=True), new).trials
            is_copy = len(labels) + ("seed" in record.labels) < len(record.labels) and any(
                other.labels.get("seed") == record.labels.get("seed") for other in trials
            )
            trials += [] if is_copy else [record]
        tasks[task] = list(settings.values())
    return tasks


def _applies(key: str, record: Record) -> bool:
    """To the trial's setting. A baseline is the same at every learning rate."""
    is_baseline = record.has_results and not record.is_network
    return key != "seed" and not (
        is_baseline and key.startswith("train.") and key != "train.metric"
    )


def ranked(records: Iterable[Record], metric: str | None = None) -> dict[str, list[Setting]]:
    """For each task, the best setting first. Those that lost a seed come last."""
    tasks = {
        task: _in_order([setting for setting in settings if setting.done])
        for task, settings in settings_by_task((r for r in records if r.status), metric).items()
    }
    return {task: settings for task, settings in tasks.items() if settings}


def _in_order(settings: list[Setting]) -> list[Setting]:
    """A member never precedes its blend, which has weighed it already, and guards against it."""
    of_blend = {name: s.error for s in settings for record in s.done for name in record.members}

    def place(setting: Setting) -> tuple[bool, float, bool, float]:
        name, error = setting.best.name, setting.error
        is_partial = len(setting.done) < len(setting.trials)
        return is_partial, max(error, of_blend.get(name, error)), name in of_blend, error

    return sorted(settings, key=place)


def split_labels(settings: list[Setting]) -> tuple[dict[str, Any], list[str]]:
    """The labels that all the settings share, and the keys in which they differ."""
    keys = dict.fromkeys(key for setting in settings for key in setting.labels)
    varying = [key for key in keys if len({str(s.labels.get(key)) for s in settings}) > 1]
    return {key: settings[0].labels[key] for key in keys if key not in varying}, varying


def describe(labels: dict[str, Any]) -> str:
    return " ".join(f"{key}={label_text(value)}" for key, value in labels.items())

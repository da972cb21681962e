"""Matches the trials asked for with those stored, so that none is redone, lost or stale."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from rnn_jax.config.part import flat, written
from rnn_jax.config.run import RunConfig
from rnn_jax.config.trial import Trial
from rnn_jax.errors import InputError, listing, require
from rnn_jax.experiments.plan import Job, Planner
from rnn_jax.experiments.unused import unused_by
from rnn_jax.store.files import config_text, flatten, write_atomically
from rnn_jax.store.folder import CHECKPOINT, FORMAT, INITIAL, Record, RunFolder
from rnn_jax.store.forecasts import forecast_bytes
from rnn_jax.store.integrity import check_trial
from rnn_jax.store.provenance import NETWORK
from rnn_jax.store.results import label_text
from rnn_jax.store.trials import stored_trial

log = logging.getLogger(__name__)

Flat = dict[str, Any]

# How a file is found and read may change: the checksum tells whether its values have.
_READING = ["data.path", "data.source", "data.date_order", "data.empty_bins", "data.remove.masks"]
_READING += ["train.init"]
_OPEN_IN_FORMAT_1 = (
    "data.split_by",
    "model.quantiles",
    "train.sampling",
)  # it stored their defaults otherwise
_BEYOND_BUDGET = (
    "Forecasts beyond forecasts_gb={:g} are scored but not stored. They are made again on request."
)
_GROUP_LABELS = {"data": "data.name", "model": "model.name"}


class _Asked(NamedTuple):
    job: Job
    config: Flat
    labels: Flat


class TrialIndex:
    """A folder may hold trials that differ only in swept keys. Any other setting must be equal.

    A trial whose data or code has changed is stale. It is refused or, if asked, set aside.
    """

    def __init__(self, folder: RunFolder, planner: Planner, run: RunConfig) -> None:
        self.folder, self._planner, self._run = folder, planner, run
        self.records = folder.records()
        self._configs: dict[str, Flat] = {}
        self._trials: dict[str, Trial] = {}  # those whose parts are at hand
        for name, record in self.records.items():
            config = check_trial(folder, record)
            try:
                self._trials[name] = stored_trial(name, config)
                self._configs[name] = _flat(self._trials[name])
            except InputError:
                self._configs[name] = flatten(config)
        self._checked = False

    def enter(self, jobs: Sequence[Job], choices: Sequence[Flat]) -> list[Record]:
        """The record of each job, stored or new. `choices` are the jobs' swept values as typed."""
        keys = [key for labels in choices for key in labels]
        keys = list(dict.fromkeys([k for r in self.records.values() for k in r.labels] + keys))
        asked = []
        for job, typed in zip(jobs, choices, strict=True):
            config = _flat(job.trial)
            asked.append(_Asked(job, config, _labels(keys, config, typed)))
        stored = {n: _labels(keys, self._configs[n], r.labels) for n, r in self.records.items()}
        if not self._checked:
            self._clear_stale(asked, stored)
            self._checked = True

        for name, record in self.records.items():
            if record.labels != stored[name]:  # the sweep has gained a key
                record.labels = stored[name]
                self.folder.write_record(record)
        names = {_key(record.labels): name for name, record in self.records.items()}
        number = self.folder.last_number()
        self._room = 1e9 * (math.inf if (gb := self._run.forecasts_gb) is None else gb)
        self._room -= sum(r.forecast_bytes for r in self.records.values() if r.keeps_forecasts)
        for one in asked:
            if _key(one.labels) not in names:
                number += 1
                names[_key(one.labels)] = f"t{number:03}"
            self._store(names[_key(one.labels)], one)
        return [self.records[names[_key(one.labels)]] for one in asked]

    def _store(self, name: str, asked: _Asked) -> None:
        """Writes a new trial, a moved file's place, or the code that an unstarted one will run."""
        old, trial, problem = self._configs.get(name, {}), asked.job.trial, asked.job.problem
        if not old or _differences(old, asked.config, ()).keys() & {*_READING}:
            self.folder.trial(name).mkdir(parents=True, exist_ok=True)
            write_atomically(self.folder.trial(name) / "config.yaml", config_text(written(trial)))
            self._configs[name] = asked.config
        plan = problem.task, problem.checksum, asked.job.code, trial.train.metric
        new, record = (
            Record(name, asked.labels, *plan, trial.model.seeded, trial.data.tests),
            self.records.get(name),
        )
        if record is None or not (record.is_settled or _plan(record) == plan):
            self._room += record.forecast_bytes if record and record.keeps_forecasts else 0
            new.forecast_bytes = forecast_bytes(problem, trial.model.levels)
            new.keeps_forecasts = new.forecast_bytes <= self._room
            self._room -= new.forecast_bytes * new.keeps_forecasts
            if not new.keeps_forecasts:
                self._planner.say(_BEYOND_BUDGET.format(self._run.forecasts_gb))
            self.records[name] = new
            self.folder.write_record(self.records[name])

    def _clear_stale(self, asked: list[_Asked], stored: dict[str, Flat]) -> None:
        by_key, is_old = {_key(one.labels): one for one in asked}, self.folder.format < FORMAT
        stale = defaultdict(list)
        for name, own in stored.items():
            nearest = by_key.get(_key(own)) or max(asked, key=lambda a: _agreement(own, a.labels))
            varied = list(_differences(own, nearest.labels, ()))
            free = [*varied, *_OPEN_IN_FORMAT_1] if is_old else varied
            self._refuse_other_settings(name, nearest, free)
            if is_old:
                stale["an earlier release of rnn_jax computed them"].append(name)
            elif reason := self._staleness(name, nearest.job, varied):
                stale[reason].append(name)
        gone = {name for names in stale.values() for name in names}
        for name in stored.keys() - gone:
            if gone & set(self.records[name].members):
                stale["a member of the blend is stale"].append(name)
        if stale:
            self._set_aside(stale)
        if is_old:
            self.folder.write_manifest(**self.folder.manifest() or {})

    def _refuse_other_settings(self, name: str, nearest: _Asked, varied: list[str]) -> None:
        unused = [unused.key for unused in unused_by(nearest.job.trial) if unused.decided_by]
        common = self._configs[name].keys() & nearest.config.keys()  # another part has other keys
        differences = _differences(
            self._configs[name], nearest.config, (*_READING, *varied, *unused)
        )
        changes = [
            f"{key} was {label_text(old)} and is now {label_text(new)}"
            for key, (old, new) in differences.items()
            if key in common
        ]
        require(
            not changes,
            f"{self.folder.path} holds results that do not match this command "
            f"(trial {name}): {'; '.join(changes[:6])}. Nothing was changed. "
            "Set another out, or restore what differs.",
        )

    def _staleness(self, name: str, nearest: Job, varied: list[str]) -> str:
        """Why the trial's stored work is not what would be computed now, or nothing."""
        record = self.records[name]
        if not record.is_settled and not (self.folder.trial(name) / CHECKPOINT).exists():
            return ""
        job = nearest if set(varied) <= {"seed"} else self._planned_again(name, nearest, varied)
        shared = {k: v for k, v in nearest.code.items() if k not in (NETWORK, INITIAL)}
        code = job.code if job else shared
        same_data = job or (not any(key.startswith("data") for key in varied) and nearest)
        if same_data and record.data_checksum != same_data.problem.checksum:
            return "the data's values or times have changed"
        keys = record.code.keys() & code.keys() | ({INITIAL} if job else set())
        changed = sorted(key for key in keys if record.code.get(key) != code.get(key))
        return f"the code has changed in {', '.join(changed)}" if changed else ""

    def _planned_again(self, name: str, nearest: Job, varied: list[str]) -> Job | None:
        """A trial that this command does not ask for, if its file and its parts are at hand."""
        if (trial := self._trials.get(name)) and not {"data", "data.path"} & set(varied):
            with suppress(InputError):
                data = replace(trial.data, path=nearest.trial.data.path)
                job = self._planner.job(replace(trial, data=data))
                return job if job.code else None
        return None

    def _set_aside(self, stale: dict[str, list[str]]) -> None:
        names = [name for some in stale.values() for name in some]
        reasons = "; ".join(f"{listing(some)}: {reason}" for reason, some in stale.items())
        count = f"{len(names)} of the {len(self.records)} trials in {self.folder.path}"
        require(
            self._run.stale == "retrain",
            f"{count} are stale ({reasons}). Nothing was changed. Add stale=retrain to set them "
            "aside and retrain only those, or set another out, or restore what differs.",
        )
        place = self.folder.set_aside(names)
        log.warning("%s were stale (%s). They are now in %s.", count, reasons, place)
        for name in names:
            del self.records[name], self._configs[name]


def _plan(record: Record) -> tuple[Any, ...]:
    return record.task, record.data_checksum, record.code, record.metric


def _flat(trial: Trial) -> Flat:
    return json.loads(json.dumps(flat(trial)))


def _differences(old: Flat, new: Flat, free: Sequence[str]) -> dict[str, tuple[Any, Any]]:
    return {
        key: (old.get(key), new.get(key))
        for key in {**old, **new}
        if old.get(key) != new.get(key) and not any(f"{key}.".startswith(f"{k}.") for k in free)
    }


def _labels(keys: list[str], config: Flat, typed: Flat) -> Flat:
    """Each swept key's resolved value, or else its typed one, if the key applies."""
    labels = {}
    for key in keys:
        value = config.get(_GROUP_LABELS.get(key, key), typed.get(key, ...))
        if key in ("data.path", "train.init") or "{" in str(label_text(typed.get(key))):
            value = typed.get(key, value)
        if value is not ...:
            labels[key] = value
    return labels


def _key(labels: Flat) -> str:
    return json.dumps(labels, sort_keys=True)


def _agreement(a: Flat, b: Flat) -> tuple[int, int]:
    equal = [key for key in a if a[key] == b.get(key)]
    return sum(key.startswith("data") or key == "model" for key in equal), len(equal)

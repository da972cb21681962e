"""Matches the trials asked for with those stored, so that none is redone, lost or stale."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rnn_jax.errors import InputError
from rnn_jax.store.files import config_text, flatten, write_atomically
from rnn_jax.store.folder import Record, RunFolder
from rnn_jax.store.results import label_text
from rnn_jax.sweeping.plan import Job

Flat = dict[str, Any]

_LOCATIONS = (
    "data.path",
    "data.source",
    "data.date_order",
)  # a file may move: its checksum identifies it
_GROUP_LABELS = {"data": "data.name", "model": "model.name"}


class Ledger:
    """A folder may hold trials that differ only in swept keys. Any other difference is refused."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.records = folder.records()
        self._configs = {name: flatten(folder.config(name)) for name in self.records}
        self._checked = False

    def enter(self, jobs: Sequence[Job], choices: Sequence[Flat]) -> list[Record]:
        """The record of each job, stored or new. `choices` are the jobs' swept values as typed."""
        keys = [key for labels in choices for key in labels]
        keys = list(dict.fromkeys([k for r in self.records.values() for k in r.labels] + keys))
        settings = [asdict(job.trial) for job in jobs]
        configs = [json.loads(json.dumps(flatten(nested))) for nested in settings]
        labels = [_labels(keys, *pair) for pair in zip(configs, choices, strict=True)]
        stored = {n: _labels(keys, self._configs[n], r.labels) for n, r in self.records.items()}
        if not self._checked:
            self._refuse_stale(jobs, configs, labels, stored)
            self._checked = True

        for name, record in self.records.items():
            if record.labels != stored[name]:  # the sweep has gained a key
                record.labels = stored[name]
                self.folder.write_record(record)
        names = {_key(own): name for name, own in stored.items()}
        number = max((int(name[1:]) for name in self.records), default=-1)
        for job, nested, config, own in zip(jobs, settings, configs, labels, strict=True):
            if _key(own) not in names:
                number += 1
                name = names[_key(own)] = f"t{number:03}"
                record = Record(name, own, job.problem.task, job.problem.checksum, job.code)
                self.folder.trial(name).mkdir(parents=True, exist_ok=True)
                write_atomically(self.folder.trial(name) / "config.yaml", config_text(nested))
                self.folder.write_record(record)
                self.records[name], self._configs[name] = record, config
        return [self.records[names[_key(own)]] for own in labels]

    def _refuse_stale(
        self, jobs: Sequence[Job], configs: list[Flat], labels: list[Flat], stored: dict[str, Flat]
    ) -> None:
        asked = {_key(own): at for at, own in enumerate(labels)}
        for name, own in stored.items():
            at = asked.get(_key(own))
            if at is None:
                at = max(range(len(jobs)), key=lambda i: _agreement(own, labels[i]))
            varied = [k for k in own.keys() | labels[at].keys() if own.get(k) != labels[at].get(k)]
            free = (*_LOCATIONS, *varied)
            old, new, record = self._configs[name], configs[at], self.records[name]
            changes = [
                f"{key} was {label_text(old.get(key))} and is now {label_text(new.get(key))}"
                for key in {**old, **new}
                if old.get(key) != new.get(key)
                and not any(key == k or key.startswith(k + ".") for k in free)
            ]
            same_data = not any(key.startswith("data") for key in varied)
            if not changes and same_data and record.data_checksum != jobs[at].problem.checksum:
                changes.append("the data's values or times have changed")
            shared = record.code.keys() & jobs[at].code.keys()
            if code := sorted(k for k in shared if record.code[k] != jobs[at].code[k]):
                changes.append(f"the code has changed in {', '.join(code)}")
            if changes:
                raise InputError(
                    f"{self.folder.path} holds results that do not match this command "
                    f"(trial {name}): {'; '.join(changes[:6])}. Nothing was changed. "
                    "Set another out, or restore what differs."
                )


def _labels(keys: list[str], config: Flat, typed: Flat) -> Flat:
    """Each swept key's resolved value, or else its typed one, if the key applies."""
    labels = {}
    for key in keys:
        value = config.get(_GROUP_LABELS.get(key, key), typed.get(key, ...))
        if key == "data.path":
            value = typed.get(key, value)
        if value is not ...:
            labels[key] = value
    return labels


def _key(labels: Flat) -> str:
    return json.dumps(labels, sort_keys=True)


def _agreement(a: Flat, b: Flat) -> tuple[int, int]:
    equal = [key for key in a if a[key] == b.get(key)]
    return sum(key.startswith("data") or key == "model" for key in equal), len(equal)

"""Joins run folders, so that a report reads their trials as those of one sweep."""

import functools
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rnn_jax.errors import require
from rnn_jax.store.files import flatten
from rnn_jax.store.folder import Record
from rnn_jax.store.run import Run

# How the data was found says nothing once its targets are known to be the same.
_NO_SETTING = ("data.name", "data.path", "data.source", "model.name", "model.family", "seed")

Flat = dict[str, Any]


class Study:
    """With several folders, a trial is called FOLDER/NAME, and what they differ in is swept."""

    def __init__(self, runs: Sequence[Run]) -> None:
        paths = [run.folder.path.resolve() for run in runs]
        require(len(set(paths)) == len(paths), "A run folder is named twice. Name each once.")
        self.runs, self.folders = runs, _short_names(paths)
        self._places = {
            f"{folder}/{name}" if len(runs) > 1 else name: (run, name)
            for folder, run in zip(self.folders, runs, strict=True)
            for name in run.records
        }
        for run in runs:
            run.check(*run.records)
        self.records = {
            joined: replace(run.records[name], name=joined)
            for joined, (run, name) in self._places.items()
        }
        # A reference is compared with every arm, and again across datasets.
        self.origin_losses = functools.cache(functools.partial(self.ask, Run.origin_losses))
        self.parameters = functools.cache(functools.partial(self.ask, Run.parameters))
        if len(runs) > 1:
            self._relabel({name: flatten(self.config(name)) for name in self.records})

    def ask(self, method: Any, trial: str, *arguments: Any) -> Any:
        """Calls a method of `Run` that takes a trial."""
        return method(*self._places[trial], *arguments)

    def config(self, trial: str) -> dict[str, Any]:
        return self.ask(Run.config, trial)

    def is_searched(self, trial: str) -> bool:
        manifest = self._places[trial][0].folder.manifest() or {}
        return manifest["search"].get("method", "grid") != "grid"

    def _relabel(self, configs: dict[str, Flat]) -> None:
        swept = [key for record in self.records.values() for key in record.labels]
        keys = dict.fromkeys(["model", *swept, *self._differing(configs), "seed"])
        for name, record in self.records.items():
            own = configs[name] | {"model": configs[name]["model.name"]} | record.labels
            record.labels = {k: own[k] for k in keys if k in own and k not in ("data", "data.path")}
        versions = ({json.dumps(r.code, sort_keys=True) for r in some} for some in self._alike())
        if any(len(own) > 1 for own in versions):  # the same settings, computed by other code
            for name, record in self.records.items():
                record.labels["run"] = name.rpartition("/")[0]
        for some in self._alike():  # the same trial twice is no second seed
            first: dict[Any, Record] = {}
            for record in sorted(some, key=lambda record: not record.has_results):
                if first.setdefault(record.labels["seed"], record) is not record:
                    del self.records[record.name]

    def _differing(self, configs: dict[str, Flat]) -> Iterator[str]:
        """The settings that each folder has fixed for a model and a task, but to other values."""
        values: dict[tuple[str, str, str], dict[Run, set[str]]] = defaultdict(
            lambda: defaultdict(set)
        )
        for name, config in configs.items():
            record, run = self.records[name], self._places[name][0]
            for key, value in config.items():
                is_read = record.is_network or not key.startswith("train.")
                if record.has_results and is_read and not key.startswith(_NO_SETTING):
                    values[record.task, config["model.name"], key][run].add(json.dumps(value))
        for (*_, key), by_run in values.items():
            is_fixed = all(len(own) == 1 for own in by_run.values())
            if is_fixed and len(set().union(*by_run.values())) > 1:
                yield key

    def _alike(self) -> list[list[Record]]:
        """Trials that differ at most in their seed, as far as their labels show."""
        groups = defaultdict(list)
        for record in self.records.values():
            labels = {key: value for key, value in record.labels.items() if key != "seed"}
            groups[record.task, json.dumps(labels, sort_keys=True)].append(record)
        return list(groups.values())


def _short_names(paths: list[Path]) -> list[str]:
    if len({path.name for path in paths}) == len(paths):
        return [path.name for path in paths]
    common = Path(os.path.commonpath(paths)).parent
    return [path.relative_to(common).as_posix() for path in paths]

"""Finds the settings that would change nothing, so that none is silently ignored."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from operator import attrgetter
from typing import NamedTuple

from rnn_jax.config import (
    AttendingConfig,
    DataConfig,
    NetworkConfig,
    PeriodicConfig,
    TrainConfig,
    Trial,
)
from rnn_jax.errors import require
from rnn_jax.run_config import RunConfig
from rnn_jax.settings import keys_of
from rnn_jax.store.files import flatten
from rnn_jax.sweeping.plan import Job

log = logging.getLogger(__name__)

_SLURM = "partition gpus cpus memory_gb minutes requeues sbatch trials"
_DEFAULTS = {
    **flatten(
        {"data": asdict(DataConfig()), "train": asdict(TrainConfig()), **asdict(RunConfig())}
    ),
    **dict.fromkeys(["data.calendar", "data.profile", "data.lookback"], False),
    "model.narrow": 1,
    "model.combine": "multiply",
}


class Unused(NamedTuple):
    key: str
    needs: str  # completes "It needs ..."
    decided_by: tuple[str, ...] | None  # the keys that could put it to use; None: never refused


def unused_by(trial: Trial) -> Iterator[Unused]:
    """Baselines may join any sweep, so they skip what is meant for networks."""
    data, model, train = trial.data, trial.model, trial.train
    if data.aggregate != "sum":
        yield Unused("data.empty_bins", "data.aggregate=sum", ("data.aggregate",))
    if str(data.path).lower().endswith((".csv", ".tsv", ".txt", ".parquet")):
        yield Unused("data.sheet", "a workbook", ("data.path",))
    if data.name == "frame" or str(data.path).lower().endswith(".parquet"):
        yield Unused("data.header_row", "a text file or a workbook", ("data.path",))
    if data.time == "none":
        for key in ("data.time_format", "data.date_order"):
            yield Unused(key, "a time column", ("data.time",))
    if not data.remove.rate:
        for key in ("kind", "seed", "masks"):
            yield Unused(f"data.remove.{key}", "data.remove.rate above 0", ("data.remove.rate",))
    elif data.remove.masks:
        yield Unused("data.remove.seed", "data.remove.masks=null", ("data.remove.masks",))
    if not isinstance(model, NetworkConfig):
        keys = [*(f"train.{key}" for key in keys_of(TrainConfig)), "data.profile", "data.lookback"]
        keys += ["data.transform"] if data.transform == "difference" else []
        yield from (Unused(key, "a network", None) for key in keys)
        if model.family in ("naive", "seasonal_naive"):
            for key in ("data.past", "data.future", "data.calendar"):
                yield Unused(key, "a model that learns", None)
        return
    if not isinstance(model, PeriodicConfig) or data.transform.endswith("difference"):
        for key in ("data.profile", "data.lookback"):
            yield Unused(
                key, "model=periodic, on values rather than differences", ("data.transform",)
            )
    if train.loss not in ("huber", "mixed"):
        yield Unused("train.huber_delta", "train.loss=huber or mixed", ("train.loss",))
    if not (isinstance(model, AttendingConfig) and model.reweight):
        for key in ("train.reweight_lr", "model.combine"):
            yield Unused(key, "a reweighting, as in model=tau", ("model.reweight", "without"))
    if isinstance(model.hidden, tuple) or model.depth == 1:
        needs = "model.depth above 1, and one number in model.hidden"
        yield Unused("model.narrow", needs, ("model.depth", "model.hidden"))


def _unused_by_job(job: Job) -> Iterator[Unused]:
    yield from unused_by(job.trial)
    if isinstance(job.trial.model, NetworkConfig) and not job.counts_steps:
        yield Unused("train.steps", "train.epochs=null", ("train.epochs",))
    if job.problem.dataset.step.duration is None:
        yield Unused("data.calendar", "a time column with dates", ("data", "data.path"))


def _unused_by_run(config: RunConfig) -> Iterator[tuple[str, str]]:
    search, executor, mode = config.search, config.cluster.executor, config.engine.mode
    rules = [
        (search.method == "grid", "search", "trials batch seed", "search.method=random or tpe"),
        (not search.halving, "search", "first_rung reduction finalists", "search.halving=true"),
        (executor not in ("slurm", "local"), "cluster", _SLURM, "cluster.executor=slurm"),
        (executor != "hosts", "cluster", "coordinator hosts host", "cluster.executor=hosts"),
        (mode in ("vmap", "split"), "engine", "workers", "engine.mode=threads"),
        (mode in ("threads", "split"), "engine", "population", "engine.mode=vmap"),
    ]
    for is_unused, section, keys, needs in rules:
        yield from ((f"{section}.{key}", needs) for key in keys.split() if is_unused)


@dataclass
class Typed:
    """The keys that the user gave. One that no trial of the command would use is refused."""

    keys: Collection[str] = ()
    sees_all_trials: bool = True  # not so where another launcher or sweeper hands them over
    _said: set[str] = field(default_factory=set)

    def check(self, config: RunConfig, jobs: Sequence[Job], swept: Collection[str]) -> None:
        for key, needs in _unused_by_run(config):
            is_given = any(f"{typed}.".startswith(f"{key}.") for typed in self.keys)
            require(not is_given or _is_default(config, key), _refusal(key, needs))
        given = {*self.keys, *swept}
        unused = [{u.key: u for u in _unused_by_job(job) if u.key in given} for job in jobs]
        everywhere = set.intersection(*map(set, unused)) & {*self.keys}
        searched = set(swept) if config.search.method != "grid" else set()
        for job, own in zip(jobs, unused, strict=True):
            for key, needs, decided_by in own.values():
                if decided_by is not None:
                    if _is_default(job.trial, key):
                        continue
                    is_sure = self.sees_all_trials and not searched & {"model", *decided_by}
                    require(key not in everywhere or not is_sure, _refusal(key, needs))
                self._say(f"{key} is skipped in trials that lack {needs}.")

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.info("%s", message)


def _refusal(key: str, needs: str) -> str:
    return f"{key} would change nothing here: it needs {needs}. Set that, or leave {key} out."


def _is_default(settings: Trial | RunConfig, key: str) -> bool:
    return attrgetter(key)(settings) == _DEFAULTS.get(key)

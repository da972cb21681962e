"""Finds the settings that would change nothing, so that none is silently ignored."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from rnn_jax.config.parse import resolved
from rnn_jax.config.part import Part, fields_of
from rnn_jax.config.run import RunConfig
from rnn_jax.config.trial import Trial, Unused
from rnn_jax.errors import once, require
from rnn_jax.experiments.plan import Job
from rnn_jax.models.base import Network

log = logging.getLogger(__name__)

_SLURM = "partition gpus cpus memory_gb minutes requeues sbatch trials"


def unused_by(trial: Trial) -> Iterator[Unused]:
    data = trial.data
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
    for key in {"profile", "lookback"} - set(trial.model.reads(data)):
        needs = "a model that reads it, such as the default, on values rather than differences"
        yield Unused(f"data.{key}", needs, ("data.transform",))
    yield from trial.model.unused(trial)


def _unused_by_job(job: Job) -> Iterator[Unused]:
    yield from unused_by(job.trial)
    if isinstance(job.trial.model, Network) and not job.counts_steps:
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
        (executor in (None, "local"), "cluster", "timeout", "cluster.executor=slurm or hosts"),
        (mode in ("vmap", "split"), "engine", "workers", "engine.mode=threads"),
        (mode in ("threads", "split"), "engine", "population memory_gb", "engine.mode=vmap"),
    ]
    for is_unused, section, keys, needs in rules:
        yield from ((f"{section}.{key}", needs) for key in keys.split() if is_unused)


@dataclass
class Typed:
    """The keys that the user gave. One that no trial of the command would use is refused."""

    keys: Collection[str] = ()
    sees_all_trials: bool = True  # not so where another launcher or sweeper hands them over
    _say: Callable[[str], None] = field(default_factory=lambda: once(log.info))

    def check(self, config: RunConfig, jobs: Sequence[Job], swept: Collection[str]) -> None:
        for key, needs in _unused_by_run(config):
            is_given = key in _with_sections(self.keys)
            require(not is_given or _is_default(config, key), _refusal(key, needs))
        if config.search.halving or config.search.method == "tpe":
            require(
                all(job.trial.data.validates for job in jobs),
                "TPE and halving choose on the validation part, but data.split has none. "
                "Give it a share.",
            )
        given = _with_sections({*self.keys, *swept})
        unused = [{u.key: u for u in _unused_by_job(job) if u.key in given} for job in jobs]
        everywhere = set.intersection(*map(set, unused)) & _with_sections(self.keys)
        searched = set(swept) if config.search.method != "grid" else set()
        for job, own in zip(jobs, unused, strict=True):
            for key, needs, decided_by in own.values():
                if decided_by is not None:
                    if _is_default(job.trial, key):
                        continue
                    is_sure = self.sees_all_trials and not searched & {"model", *decided_by}
                    require(key not in everywhere or not is_sure, _refusal(key, needs))
                self._say(f"{key} is skipped in trials that lack {needs}.")


def _with_sections(keys: Collection[str]) -> set[str]:
    """model.score.heads also gives model.score."""
    return {key.rsplit(".", cuts)[0] for key in keys for cuts in range(key.count(".") + 1)}


def _refusal(key: str, needs: str) -> str:
    return f"{key} would change nothing here: it needs {needs}. Set that, or leave {key} out."


def _is_default(settings: Trial | RunConfig, key: str) -> bool:
    *sections, name = key.split(".")
    section: Any = reduce(getattr, sections, settings)
    if not (own := fields_of(section.__class__).get(name)):  # another model's setting
        return True
    default = resolved(own.default) if isinstance(own.default, Part) else own.default
    value = getattr(section, name)
    return value in (default, {}) or (default is None and value is False)

"""What Hydra's `run_job` would do around each job, for jobs that train together in one process."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, env_override
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from rnn_jax.config.part import written
from rnn_jax.config.trial import Trial
from rnn_jax.errors import require
from rnn_jax.store.files import with_escaped_text


@contextmanager
def job_environment(config: DictConfig, swept: Collection[str]) -> Iterator[None]:
    raw: Any = OmegaConf.to_container(config.hydra.job.env_set)
    for name, value in raw.items():
        require(
            not any(f"{key}}}" in str(value) for key in (*swept, "job.num", "job.id")),
            f"hydra.job.env_set.{name} differs between jobs, but they share one process. "
            "Give it one value, or add hydra/launcher=basic.",
        )
    with env_override({name: str(value) for name, value in config.hydra.job.env_set.items()}):
        yield


class JobCallbacks:
    """A single run is a sweep of one job, and also gets `on_run_start` and `on_run_end`."""

    def __init__(self, context: HydraContext, task: TaskFunction, config: DictConfig) -> None:
        self._callbacks, self._task, self._config = context.callbacks, task, config
        self._seen: set[Path] = set()  # a search, or another sweeper, may ask for a trial again
        self._started: dict[Path, tuple[DictConfig, bool]] = {}

    def start(self, folder: Path, trial: Trial, overrides: Sequence[str], is_single: bool) -> None:
        if not self._config.hydra.callbacks or folder in self._seen:
            return
        config: Any = OmegaConf.to_container(self._config)
        config |= with_escaped_text(written(trial))
        config["hydra"]["job"] |= {"num": len(self._seen), "id": str(len(self._seen))}
        config["hydra"]["runtime"]["output_dir"] = str(folder)
        config["hydra"]["overrides"]["task"] = list(overrides)
        job = OmegaConf.create(config)
        self._seen.add(folder)
        self._started[folder] = job, is_single
        if is_single:
            self._callbacks.on_run_start(config=job, config_name=job.hydra.job.config_name)
        self._callbacks.on_job_start(config=job, task_function=self._task)

    def end(self, folder: Path, result: JobReturn) -> None:
        if folder not in self._started:
            return
        job, is_single = self._started.pop(folder)
        result.cfg = OmegaConf.masked_copy(job, [str(key) for key in job if key != "hydra"])
        result.hydra_cfg = OmegaConf.masked_copy(job, "hydra")
        result.working_dir, result.task_name = job.hydra.runtime.cwd, job.hydra.job.name
        self._callbacks.on_job_end(config=job, job_return=result)
        if is_single:
            name = job.hydra.job.config_name
            self._callbacks.on_run_end(config=job, config_name=name, job_return=result)

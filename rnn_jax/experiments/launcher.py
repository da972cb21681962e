"""The Hydra launcher: it takes a whole batch of jobs, and trains them as populations."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from rnn_jax.compiler import keep_off_accelerators
from rnn_jax.errors import TrialsFailed
from rnn_jax.experiments.callbacks import JobCallbacks, job_environment
from rnn_jax.experiments.compose import Composer
from rnn_jax.experiments.hydra_configs import run_config
from rnn_jax.experiments.overrides import typed_keys
from rnn_jax.store.folder import Record
from rnn_jax.store.results import describe
from rnn_jax.tracking.tracker import head_start

if TYPE_CHECKING:
    from rnn_jax.experiments.plan import Job
    from rnn_jax.experiments.session import Session


class PopulationLauncher(Launcher):
    def __init__(self) -> None:
        self._session: Session | None = None
        self._swept: Sequence[str] = ()
        self._launched: list[Sequence[str]] = []

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        loader, name = hydra_context.config_loader, config.hydra.job.config_name
        self.settings = run_config(config)
        overrides: Any = OmegaConf.to_container(config.hydra.overrides)
        typed = typed_keys(overrides["hydra"])
        for key in sorted(typed & {"hydra.run.dir", "hydra.sweep.dir"}):
            out = self.settings.out or str(OmegaConf.select(config, key))
            self.settings = replace(self.settings, out=out)
        self._typed = typed_keys(overrides["task"])
        self._title = config.hydra.runtime.choices.get("sweep") or "run"
        self.composer = Composer(loader, name, overrides["hydra"])
        self._config, self._callbacks = config, JobCallbacks(hydra_context, task_function, config)

    @contextmanager
    def sweeping(self, swept: Sequence[str]) -> Iterator[None]:
        """Launches inside this block go into one folder, with a column for each swept key."""
        with (
            job_environment(self._config, swept),
            nullcontext() if self.settings.dry_run else head_start(self.settings.wandb),
        ):
            from rnn_jax.experiments.console import ranked_tables  # pandas is slow to import
            from rnn_jax.experiments.session import Session
            from rnn_jax.experiments.unused import Typed

            typed = Typed(self._typed, sees_all_trials=not self._launched)
            with Session(self.settings, self._title, typed=typed) as session:
                self._session, self._swept = session, swept
                session.before_uploads = lambda: print(
                    f"\n{ranked_tables(session.records)}\nResults: {session.folder.path}",
                    flush=True,
                )
                try:
                    yield
                finally:
                    self._session = None
        if not self.settings.dry_run:
            TrialsFailed.raise_for(session.asked.values())

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        """Each job returns its validation error, or None if it was not scored."""
        if self._session is None:
            return self._launch_for_another_sweeper(job_overrides)
        return list(map(_job_return, job_overrides, self.records(job_overrides)))

    def _launch_for_another_sweeper(self, batch: Sequence[Sequence[str]]) -> Sequence[JobReturn]:
        """Each batch widens one sweep. Only all jobs so far show which keys are swept."""
        earlier = len(self._launched)
        jobs = self._launched = [*self._launched, *batch]
        differing = set().union(*jobs) - set.intersection(*map(set, jobs))
        with self.sweeping(sorted(typed_keys(differing))):
            assert self._session
            self.settings = replace(self.settings, out=str(self._session.folder.path))
            return self.launch(jobs, initial_job_idx=0)[earlier:]

    def records(self, job_overrides: Sequence[Sequence[str]]) -> list[Record]:
        from rnn_jax.models.base import Network

        session = self._session
        assert session
        composed = self.composer.trials(job_overrides)
        trials, choices = (
            [job.trial for job in composed],
            [j.choices(self._swept) for j in composed],
        )
        has_networks = any(isinstance(trial.model, Network) for trial in trials)
        if has_networks and not self.settings.may_use_accelerators:
            keep_off_accelerators()
        partners = self.composer.partners(job_overrides)
        if self.settings.dry_run:
            named = dict(zip(map(describe, choices), trials, strict=True))
            print(session.dry_run(named, self._swept, partners))
            return []

        def start(jobs: list["Job"], records: list[Record]) -> None:
            for job, overrides, record in zip(jobs, job_overrides, records, strict=True):
                folder = session.folder.trial(record.name)
                self._callbacks.start(folder, job.trial, overrides, is_single=not self._swept)

        records = session.run(trials, choices, start, partners)
        for overrides, record in zip(job_overrides, records, strict=True):
            self._callbacks.end(session.folder.trial(record.name), _job_return(overrides, record))
        return records


def _job_return(overrides: Sequence[str], record: Record) -> JobReturn:
    result = JobReturn(list(overrides), status=JobStatus.COMPLETED)
    result.return_value = record.validation_error
    return result

"""The Hydra launcher: it takes a whole batch of jobs, and trains them as populations."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from rnn_jax.errors import TrialsFailed, require
from rnn_jax.store.folder import Record
from rnn_jax.store.results import describe
from rnn_jax.sweeping.compose import Composer, run_config
from rnn_jax.tracking import head_start

if TYPE_CHECKING:
    from rnn_jax.sweeping.session import Session


class PopulationLauncher(Launcher):
    def __init__(self) -> None:
        self._session: Session | None = None
        self._swept: Sequence[str] = ()

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        loader, name = hydra_context.config_loader, config.hydra.job.config_name
        self.settings = run_config(config)
        self._title = config.hydra.runtime.choices.get("sweep") or "run"
        self._composer = Composer(loader, name, list(config.hydra.overrides.hydra))

    @contextmanager
    def sweeping(self, swept: Sequence[str]) -> Iterator[None]:
        """Launches inside this block go into one folder, with a column for each swept key."""
        with nullcontext() if self.settings.dry_run else head_start(self.settings.wandb):
            from rnn_jax.sweeping.console import ranked_tables  # pandas and JAX are slow to import
            from rnn_jax.sweeping.session import Session

            with Session(self.settings, self._title) as session:
                self._session, self._swept = session, swept
                try:
                    yield
                finally:
                    self._session = None
        if not self.settings.dry_run:
            print(f"\n{ranked_tables(session.records)}\nResults: {session.folder.path}")
            TrialsFailed.raise_for([record.status for record in session.asked.values()])

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        """Each job returns its validation error, or None if it was not scored."""
        if self._session is None:  # under another sweeper
            differing = set().union(*job_overrides) - set.intersection(*map(set, job_overrides))
            with self.sweeping(sorted({text.partition("=")[0].lstrip("+") for text in differing})):
                return self.launch(job_overrides, initial_job_idx)
        returns = []
        for overrides, record in zip(job_overrides, self.records(job_overrides), strict=False):
            returns.append(JobReturn(list(overrides), status=JobStatus.COMPLETED))
            returns[-1].return_value = record.metrics.get("valid_mse")
        return returns

    def records(self, job_overrides: Sequence[Sequence[str]]) -> list[Record]:
        assert self._session
        composed = self._composer.trials(job_overrides)
        for key in self._swept:
            require(
                key.partition(".")[0] not in vars(self.settings),
                f"{key} holds for a whole sweep, so it cannot be swept. Give it one value.",
            )
        choices = [job.choices(self._swept) for job in composed]
        if not self.settings.dry_run:
            return self._session.run([job.trial for job in composed], choices)
        print(
            self._session.dry_run(
                {describe(c): j.trial for c, j in zip(choices, composed, strict=True)}
            )
        )
        return []

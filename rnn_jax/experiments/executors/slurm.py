"""A job for each population, through submitit: on Slurm, or in local processes as a rehearsal."""

import logging
import shutil
import signal
import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from rnn_jax.config.run import ClusterConfig, EngineConfig
from rnn_jax.errors import InputError, require
from rnn_jax.experiments.executors.slurm_states import JobStates
from rnn_jax.experiments.executors.worker import Assignment, Worker, raise_for
from rnn_jax.experiments.recorder import Recorder
from rnn_jax.resources import usable_cores
from rnn_jax.runtime import keep_freed_memory
from rnn_jax.store.workers import Workers
from rnn_jax.training.engine import populations
from rnn_jax.training.signals import stop_on_signals
from rnn_jax.training.trial_state import TrialState

try:
    import submitit
except ImportError:
    raise InputError(
        "cluster.executor needs submitit. Install it: pip install 'rnn-jax[slurm]'"
    ) from None

log = logging.getLogger(__name__)

_LARGEST_ARRAY = 1000  # Slurm's default MaxArraySize allows no more
_POLL_SECONDS, _SAVING_SECONDS = 0.5, 5.0


@dataclass
class Job(submitit.helpers.Checkpointable):
    """submitit requeues it when it is pre-empted or out of time. It resumes from the run folder."""

    engine: EngineConfig

    def __call__(self, assignment: Assignment) -> str:
        keep_freed_memory()
        return Worker(self.engine).run(assignment)


@dataclass(frozen=True)
class SlurmExecutor:
    config: ClusterConfig
    engine: EngineConfig

    def __post_init__(self) -> None:
        require(
            self.config.executor == "local" or shutil.which("sbatch"),
            "cluster.executor=slurm needs sbatch, which is not on this machine. "
            "Run the command on a login node, or rehearse with cluster.executor=local.",
        )

    def __str__(self) -> str:
        return f"{self.config.executor} jobs"

    def train(self, trials: Sequence[TrialState], recorder: Recorder) -> None:
        workers = Workers(recorder.folder.path)
        permit, size = workers.admit(), self.config.trials or len(trials)
        assignments = [
            Assignment.of(population[start : start + size], recorder.folder, permit)
            for population in populations(trials)
            for start in range(0, len(population), size)
        ]
        wave = usable_cores() if self.config.executor == "local" else _LARGEST_ARRAY
        interrupted = threading.Event()
        failures: dict[str, str] = {}
        with stop_on_signals(interrupted):
            try:
                for start in range(0, len(assignments), wave):
                    if not interrupted.is_set():
                        some = assignments[start : start + wave]
                        failures |= self._run(some, workers, recorder, interrupted)
            finally:
                workers.dismiss()
                for pickle in workers.path.glob("*.pkl"):  # submitit's; a run folder keeps none
                    pickle.unlink(missing_ok=True)
        raise_for(failures)

    def _run(
        self,
        assignments: list[Assignment],
        workers: Workers,
        recorder: Recorder,
        interrupted: threading.Event,
    ) -> dict[str, str]:
        waiting = dict(zip(self._submit(assignments, workers), assignments, strict=True))
        log.info("Submitted: %s", ", ".join(job.job_id for job in waiting))
        failures, states = {}, JobStates(self.config.timeout)
        try:
            while waiting and not interrupted.wait(_POLL_SECONDS):
                ended = self._ended(waiting, states)
                list(workers.path.iterdir())  # a listing refreshes an NFS client's cache
                for job in [job for job in waiting if job.job_id in ended or _has_answered(job)]:
                    waiting.pop(job).report(recorder)
                    failures[f"Job {job.job_id}"] = _answer(job, ended.get(job.job_id))
                    if self.config.executor == "slurm" and not _has_answered(job):
                        job.cancel(check=False)  # in case Slurm does requeue it later
        finally:
            if waiting:
                workers.dismiss()  # running jobs see this, and save
                deadline = time.monotonic() + _SAVING_SECONDS
                while workers.are_working() and time.monotonic() < deadline:
                    time.sleep(0.1)
                for job in waiting:
                    job.cancel(check=False)
        return failures

    def _ended(self, jobs: Collection[Any], states: JobStates) -> dict[str, str]:
        if self.config.executor == "local":
            return {job.job_id: job.state for job in jobs if job.done()}
        return states.ended([job.job_id for job in jobs])

    def _submit(self, assignments: list[Assignment], workers: Workers) -> list[Any]:
        config = self.config
        folder = str(workers.path)
        require("%" not in folder, "Slurm reads % in a path as a pattern. Set another out.")
        requeues = {f"{config.executor}_max_num_timeout": config.requeues}
        executor = submitit.AutoExecutor(folder, config.executor, **requeues)
        executor.update_parameters(
            name="rnn-jax",
            timeout_min=config.minutes,
            cpus_per_task=config.cpus,
            gpus_per_node=config.gpus or None,
            mem_gb=config.memory_gb,
            stderr_to_stdout=True,
            slurm_partition=config.partition,
            slurm_signal_delay_s=min(90, 15 * config.minutes),
            slurm_additional_parameters={"requeue": True, **config.sbatch},
            slurm_wckey="",
        )
        # Local jobs inherit the mask. So Ctrl-C reaches only this process, which stops them.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return executor.map_array(Job(self.engine), assignments)
        except submitit.core.utils.FailedJobError as error:
            reason = str(error).strip().rpartition(": ")[2]
            raise InputError(f"Slurm refused the job: {reason}. Check cluster.*.") from error
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _has_answered(job: Any) -> bool:
    return job.paths.result_pickle.exists()


def _answer(job: Any, state: str | None) -> str:
    if _has_answered(job) and job.exception() is None:
        return job.result()
    return f"It ended as {state or 'FAILED'}; see {job.paths.stdout}."

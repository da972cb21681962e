"""A multi-host job under jax.distributed. Every host runs the same command; the first one leads.

Trials never exchange gradients, so each host trains a share of every population on its own
devices, and the hosts meet only to get their shares and to say that they are done.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from rnn_jax.config.run import ClusterConfig, EngineConfig
from rnn_jax.errors import InputError
from rnn_jax.experiments.executors.worker import Assignment, Worker, raise_for
from rnn_jax.experiments.recorder import Recorder
from rnn_jax.store.workers import Workers
from rnn_jax.training.engine import populations
from rnn_jax.training.signals import stop_on_signals
from rnn_jax.training.trial_state import TrialState


@contextmanager
def joined(config: ClusterConfig, engine: EngineConfig) -> Iterator[bool]:
    """Gives True on the first host, and False on the others once they have done their shares."""
    try:
        jax.distributed.initialize(config.coordinator, config.hosts, config.host)
    except ValueError as error:
        raise InputError(
            f"The other hosts cannot be found ({error}). Outside Slurm, MPI and TPU pods, set "
            "cluster.coordinator=ADDRESS:PORT, cluster.hosts and cluster.host."
        ) from error
    if jax.process_index() > 0:
        executor = HostsExecutor(engine)
        while shares := _exchange(None)[0]:
            executor.work(shares)
        yield False
        return
    try:
        yield True
    finally:
        _exchange(None)


class HostsExecutor:
    def __init__(self, engine: EngineConfig) -> None:
        self._worker = Worker(engine)

    def __str__(self) -> str:
        return f"{jax.process_count()} hosts, each {self._worker.engine.placement}"

    def train(self, trials: Sequence[TrialState], recorder: Recorder) -> None:
        workers, hosts = Workers(recorder.folder.path), jax.process_count()
        permit, dealt = workers.admit(), [t for group in populations(trials) for t in group]
        shares = [Assignment.of(dealt[at::hosts], recorder.folder, permit) for at in range(hosts)]
        try:
            answers = self.work(_exchange([asdict(share) for share in shares])[0])
        finally:
            workers.dismiss()
        for share in shares:
            share.report(recorder)
        raise_for({f"Host {at}": answer for at, answer in enumerate(answers)})

    def work(self, shares: list[dict[str, Any]]) -> list[str]:
        """Trains this host's share, and returns every host's answer."""
        own, answer = Assignment(**shares[jax.process_index()]), "It was stopped."
        try:
            with stop_on_signals(self._worker.engine.interrupted):
                answer = self._worker.run(own)
        except KeyboardInterrupt:
            if jax.process_index() == 0:  # the others stay until they are released
                raise
        finally:
            if answer:
                Workers(Path(own.folder)).dismiss()  # stops the other hosts too
            answers = _exchange(answer)
        return answers


def _exchange(message: Any) -> list[Any]:
    """Waits for every host to call it, and returns all their messages."""
    text = json.dumps(message).encode()
    longest = int(process_allgather(np.int32(len(text))).max())
    rows = process_allgather(np.frombuffer(text.ljust(1 << longest.bit_length()), np.uint8))
    return [json.loads(row.tobytes()) for row in rows.reshape(jax.process_count(), -1)]

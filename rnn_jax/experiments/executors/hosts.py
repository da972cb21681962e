"""A multi-host job. Every host runs the same command; the first one leads.

Trials never exchange gradients, so each host trains a share of every population on its own
devices. jax.distributed only introduces the hosts: its collectives give up on a slow host, and it
aborts every process when one dies. After that they talk through a `Mailbox` in `out`.
"""

import atexit
import itertools
import os
import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all
from jax.extend.backend import clear_backends

from rnn_jax.config.run import ClusterConfig, EngineConfig, RunConfig
from rnn_jax.errors import WORK_IS_KEPT, InputError, TrialsFailed
from rnn_jax.experiments.executors.mailbox import Left, Mailbox, Silent
from rnn_jax.experiments.executors.worker import STOPPED, Assignment, Worker, raise_for
from rnn_jax.experiments.recorder import Recorder
from rnn_jax.store.workers import Workers
from rnn_jax.training.engine import populations
from rnn_jax.training.signals import stop_on_signals
from rnn_jax.training.trial_state import TrialState

_LONGEST_PATH = 4096
_REASONS: dict[type, str] = {
    Left: STOPPED,
    Silent: "It gave no sign of life within cluster.timeout; see its log.",
}

_joined: list[Mailbox] = []


@contextmanager
def joined(config: RunConfig) -> Iterator[bool]:
    """Gives True on the first host, and False on the others once they have done their shares."""
    with ExitStack() as exits:
        _joined.append(mailbox := _meet(config.cluster, Path(config.out or "runs"), exits))
        exits.callback(_joined.pop)
        if mailbox.host > 0:
            _follow(mailbox, Worker(config.engine))
        yield mailbox.host == 0


class HostsExecutor:
    """On the first host."""

    def __init__(self, engine: EngineConfig) -> None:
        self._worker, self._mailbox, self._turns = Worker(engine), _joined[-1], itertools.count()

    def __str__(self) -> str:
        return f"{self._mailbox.hosts} hosts, each {self._worker.engine.placement}"

    def train(self, trials: Sequence[TrialState], recorder: Recorder) -> None:
        workers, hosts = Workers(recorder.folder.path), self._mailbox.hosts
        permit, dealt = workers.admit(), [t for group in populations(trials) for t in group]
        shares = [Assignment.of(dealt[at::hosts], recorder.folder, permit) for at in range(hosts)]
        self._mailbox.post(turn := str(next(self._turns)), [asdict(share) for share in shares])
        try:
            answers = {0: _work(self._worker, shares[0])}
            answers |= self._mailbox.receive(turn, range(1, hosts))
        finally:
            workers.dismiss()
        for share in shares:
            share.report(recorder)
        raise_for({f"Host {at}": _REASONS.get(type(own), own) for at, own in answers.items()})


def _follow(mailbox: Mailbox, worker: Worker) -> None:
    for turn in map(str, itertools.count()):
        shares = mailbox.receive(turn, [0])[0]
        if isinstance(shares, Left):
            return
        if isinstance(shares, Silent):
            raise TrialsFailed(f"Host 0 did not finish. {_REASONS[Silent]} {WORK_IS_KEPT}")
        answer = _work(worker, Assignment(**shares[mailbox.host]))
        with suppress(OSError):  # the first host has left
            mailbox.post(turn, answer)


def _work(worker: Worker, share: Assignment) -> str:
    answer = STOPPED
    try:
        with stop_on_signals(worker.engine.interrupted):
            answer = worker.run(share)
    finally:
        if answer:
            Workers(Path(share.folder)).dismiss()  # stops the other hosts too
    return answer


def _meet(config: ClusterConfig, out: Path, exits: ExitStack) -> Mailbox:
    """Only the CPU takes part, so that accelerators start afterwards as each host's own."""
    platforms = jax.config.jax_platforms  # type: ignore[attr-defined]
    jax.config.update("jax_platforms", "cpu")
    _initialize(config)
    try:
        host, hosts = jax.process_index(), jax.process_count()
        own = os.fsencode(out.absolute() / f".hosts-{uuid.uuid4().hex}").ljust(_LONGEST_PATH)
        shared = broadcast_one_to_all(np.frombuffer(own, np.uint8))
        path = Path(os.fsdecode(np.asarray(shared, np.uint8).tobytes().rstrip()))
        if not path.parent.exists():
            exits.callback(_remove_if_empty, path.parent)
        path.mkdir(parents=True, exist_ok=True)
        exits.callback((mailbox := Mailbox(path, host, hosts, config.timeout)).close)
    finally:
        jax.distributed.shutdown()  # it waits for all hosts, so each is alive before any looks
        clear_backends()
        jax.config.update("jax_platforms", platforms)
    return mailbox


def _initialize(config: ClusterConfig) -> None:
    """JAX's own time limit would abort the process."""
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    outcome: Future[None] = Future()

    def connect() -> None:
        try:
            where = config.coordinator, config.hosts, config.host
            jax.distributed.initialize(*where, initialization_timeout=2 * config.timeout + 60)
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=connect, daemon=True).start()
    try:
        outcome.result(config.timeout)
    except ValueError as error:
        raise InputError(
            f"The other hosts cannot be found ({error}). Outside Slurm, MPI and TPU pods, set "
            "cluster.coordinator=ADDRESS:PORT, cluster.hosts and cluster.host."
        ) from error
    except TimeoutError:
        atexit.register(os._exit, 2)  # before JAX's handler, which would wait for them again
        raise InputError(
            f"Not all hosts joined within cluster.timeout ({config.timeout} s). Start the command "
            "on each, and check cluster.coordinator and cluster.hosts."
        ) from None


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()

"""Admits other processes to a run folder, on behalf of the one command that holds its lock."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from rnn_jax.store.files import write_atomically


class Workers:
    """A worker locks and then checks its permit. A new command revokes and then checks locks.

    So a job that outlives its command either keeps the next command out, or does nothing.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / "cluster"
        self._permit = self.path / "permit"

    def admit(self) -> str:
        self.path.mkdir(exist_ok=True)
        write_atomically(self._permit, permit := uuid.uuid4().hex)
        return permit

    def dismiss(self) -> None:
        self._permit.unlink(missing_ok=True)

    def is_admitted(self, permit: str) -> bool:
        try:
            return self._permit.read_text() == permit
        except FileNotFoundError:
            return False

    @contextmanager
    def working(self, name: str) -> Iterator[None]:
        with filelock.FileLock(self.path / f"{name}.lock"):
            yield

    def are_working(self) -> bool:
        try:
            for path in self.path.glob("*.lock"):
                with filelock.FileLock(path, blocking=False):
                    pass
        except filelock.Timeout:
            return True
        return False

"""Messages between the hosts of one command, as files. A slow host is awaited, a dead one not."""

import json
import shutil
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rnn_jax.store.files import write_atomically, write_json

_POLL_SECONDS, _BEAT_SECONDS = 0.05, 1.0


class Left(Exception):
    """The host has ended in good order."""


class Silent(Exception):
    """The host has given no sign of life for too long."""


class Mailbox:
    """Each host keeps changing a file of its own for as long as it lives, and then removes it."""

    def __init__(self, path: Path, host: int, hosts: int, timeout: float) -> None:
        self.path, self.host, self.hosts, self._timeout = path, host, hosts, timeout
        self._closed = threading.Event()
        self._beat()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)
        self._heart.start()

    def post(self, topic: str, message: Any) -> None:
        write_json(self.path / f"{topic}.{self.host}", message)

    def receive(self, topic: str, hosts: Iterable[int]) -> dict[int, Any]:
        """Each host's message, or why none will come: a `Left` or a `Silent`."""
        # Polls are counted, since clocks differ and this process may have been suspended too.
        waiting: dict[int, tuple[bytes | None, int]] = dict.fromkeys(hosts, (None, 0))
        received: dict[int, Any] = {}
        while True:
            for host, (last, polls) in waiting.items():
                beat = self._read(f"alive.{host}")
                waiting[host] = beat, polls + 1 if beat == last else 0
                if (message := self._read(f"{topic}.{host}")) is not None:
                    received[host] = json.loads(message)
                elif beat is None:
                    received[host] = Left()
                elif polls * _POLL_SECONDS > self._timeout:
                    received[host] = Silent()
            if not (waiting := {h: own for h, own in waiting.items() if h not in received}):
                return dict(sorted(received.items()))
            time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        self._closed.set()
        self._heart.join()
        (self.path / f"alive.{self.host}").unlink(missing_ok=True)
        if self.host == 0:
            shutil.rmtree(self.path, ignore_errors=True)

    def _read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            if self.path / name in self.path.iterdir():  # listing refreshes an NFS client's cache
                return (self.path / name).read_bytes()
        return None

    def _beat(self) -> None:
        write_atomically(self.path / f"alive.{self.host}", str(time.monotonic()))

    def _keep_beating(self) -> None:
        while not self._closed.wait(_BEAT_SECONDS):
            with suppress(OSError):  # a lasting failure is silence
                self._beat()

"""Writes checkpoints beside training, and seldom enough that they take little of its time."""

import time
from collections.abc import Callable
from concurrent.futures import Future

from rnn_jax.training.background import in_background

SAVE_SECONDS = 2.0  # also the longest stretch on the device, so that a signal is answered soon
_MOST_SHARE = 0.04  # of the time, that a save is running


class Saver:
    """One save at a time. Its error is raised by the next question."""

    def __init__(self) -> None:
        self._due = time.perf_counter() + SAVE_SECONDS
        self._saving: Future[None] | None = None

    @property
    def is_due(self) -> bool:
        if self._saving and self._saving.done():
            self.wait()
        return not self._saving and time.perf_counter() >= self._due

    def start(self, save: Callable[[], None], began: float) -> None:
        """`began` is when the caller started on it."""

        def timed() -> None:
            save()
            self._due = began + max(SAVE_SECONDS, (time.perf_counter() - began) / _MOST_SHARE)

        self.wait()
        self._saving = in_background(timed)

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

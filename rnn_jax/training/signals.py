"""Turns Ctrl-C and SIGTERM into an orderly stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


@contextmanager
def stop_on_signals(interrupted: threading.Event) -> Iterator[None]:
    """A signal sets the event, and `Interrupted` is raised once the block has ended."""
    received = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        interrupted.set()
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        raise Interrupted(received[0])

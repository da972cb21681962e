"""Long calls that cannot be interrupted run aside, so that a signal need not wait for them."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run).start()
    return future


def ends_before(interrupted: threading.Event, *futures: Future) -> bool:
    """Waits for the futures, unless the event is set first."""
    while wait(futures, timeout=0.1).not_done:
        if interrupted.is_set():
            return False
    return True

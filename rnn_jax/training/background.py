"""Long calls that cannot be interrupted run aside, so that a signal need not wait for them."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any


def in_background[T](work: Callable[[], T]) -> Future[T]:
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


def mapped_ahead[T](
    function: Callable[[Any], T], items: Sequence[Any], threads: int
) -> Iterator[T]:
    """`map` on several threads, which run only a little ahead so that results do not pile up."""
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[T]] = deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)

"""Results from workers to the driver as they come, with no storage in between."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from ray.util.queue import Queue


@contextmanager
def relay(receive: Callable[[Any], None]) -> Iterator[Queue]:
    """Whatever a worker puts in the queue is passed to `receive`, in a thread of the driver."""
    queue = Queue(actor_options={"num_cpus": 0})

    def listen() -> None:
        while (item := queue.get()) is not None:
            receive(item)

    with ThreadPoolExecutor(1) as thread:
        listening = thread.submit(listen)
        try:
            yield queue
        finally:
            queue.put(None)
        listening.result()
    queue.shutdown()

"""Results from workers to the driver as they come, with no storage in between."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import ray
from ray.util.queue import Queue

from raytransfer.distributed.runtime import on_node


@contextmanager
def relay(receive: Callable[[Any], None]) -> Iterator[Queue]:
    """Whatever a worker puts in the queue is passed to `receive`, in a thread of the driver."""
    # On this node, so that losing another does not lose the queue.
    queue = Queue(actor_options=on_node(ray.get_runtime_context().get_node_id()))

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

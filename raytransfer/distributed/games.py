"""Playing a task on whichever CPUs are free. A trial plays on its own."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import ray
from torch import nn

from raytransfer.agents.modules import as_policy, is_large
from raytransfer.config.schema import EvaluationConfig
from raytransfer.distributed.failures import Watch, result, submit
from raytransfer.distributed.runtime import in_worker
from raytransfer.hardware import keep_freed_memory
from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import Played, episode_batches, play

T = TypeVar("T")


def begin(work: Callable[..., T], *arguments: Any, gpus: int = 0) -> Callable[[], T]:
    """Start `work`, and give a function that waits for it. In a worker, that function does it."""
    if in_worker():
        return partial(work, *arguments)
    watch = Watch()
    return partial(result, watch, submit(watch, work, *arguments, gpus=gpus))


class Games:
    """Episodes under way. With no `q`, the random policy plays."""

    def __init__(
        self, task: Task, q: nn.Module | None, settings: EvaluationConfig, seed: int
    ) -> None:
        self.episodes, self.steps = settings.episodes, 0
        gpus = int(q is not None and is_large(q) and "GPU" in ray.cluster_resources())
        shared = q if in_worker() else ray.put(q)
        self._batches = [
            begin(_play, task, shared, *batch, gpus=gpus)
            for batch in episode_batches(settings, seed)
        ]

    def __iter__(self) -> Iterator[float]:
        for wait in self._batches:
            returns, steps = wait()
            self.steps += steps
            yield from returns


def _play(task: Task, q: nn.Module | None, settings: EvaluationConfig, seed: int) -> Played:
    keep_freed_memory()
    return play(task, None if q is None else as_policy(q), settings, seed)

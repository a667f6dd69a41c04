"""Playing a task on whichever CPUs are free."""

from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import ray
from torch import nn

from raytransfer.agents.networks import as_policy
from raytransfer.config import EvaluationConfig
from raytransfer.hardware import keep_freed_memory
from raytransfer.tasks.environments import Task
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.rollouts import collect, episode_batches, play


@ray.remote
def _play(task: Task, q: nn.Module | None, settings: EvaluationConfig, seed: int) -> list[float]:
    keep_freed_memory()
    return play(task, None if q is None else as_policy(q), settings, seed)


def collect_remotely(*arguments: Any) -> Future[Memory]:
    """`collect`, in a worker."""
    return ray.remote(collect).remote(*arguments).future()


class Games:
    """Episodes under way. With no `q`, the random policy plays."""

    def __init__(
        self, task: Task, q: nn.Module | None, settings: EvaluationConfig, seed: int
    ) -> None:
        self.episodes = settings.episodes
        shared = ray.put(q)
        self._batches = [
            _play.remote(task, shared, *batch) for batch in episode_batches(settings, seed)
        ]

    def __iter__(self) -> Iterator[float]:
        for batch in self._batches:
            yield from ray.get(batch)

"""A policy's episodes on fresh seeds, played wherever there is room."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

from torch import nn

from raytransfer.agents.modules import as_policy, is_large
from raytransfer.config.schema import EvaluationConfig
from raytransfer.hardware import keep_freed_memory
from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import Played, episode_batches, play


class Begin(Protocol):
    def __call__[T](
        self, work: Callable[..., T], *arguments: Any, wants_gpu: bool = False
    ) -> Callable[[], T]:
        """Start `work(*arguments)`, and give a function that waits for its result."""


def begin_here[T](
    work: Callable[..., T], *arguments: Any, wants_gpu: bool = False
) -> Callable[[], T]:
    """The work is done in this process, when its result is asked for."""
    return partial(work, *arguments)


class Evaluation:
    """Episodes under way, whose returns it yields. With no `policy`, random play."""

    def __init__(
        self,
        task: Task,
        policy: nn.Module | None,
        settings: EvaluationConfig,
        seed: int,
        begin: Begin = begin_here,
    ) -> None:
        self.episodes, self.steps = settings.episodes, 0
        wants_gpu = policy is not None and is_large(policy)
        self._batches = [
            begin(_play, task, policy, *batch, wants_gpu=wants_gpu)
            for batch in episode_batches(settings, seed)
        ]

    def __iter__(self) -> Iterator[float]:
        for wait in self._batches:
            returns, steps = wait()
            self.steps += steps
            yield from returns


def _play(task: Task, policy: nn.Module | None, settings: EvaluationConfig, seed: int) -> Played:
    keep_freed_memory()
    return play(task, None if policy is None else as_policy(policy), settings, seed)

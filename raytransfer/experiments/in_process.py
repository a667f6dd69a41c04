"""What `adapt` and `rank` share: a budget of target steps, spent in the caller's process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from raytransfer.config.schema import MOST_TARGET_STEPS, TransferExperiment, with_defaults
from raytransfer.correspondence.method import Method
from raytransfer.correspondence.methods import find_method
from raytransfer.errors import InputError
from raytransfer.hardware import keep_freed_memory, torch_threads
from raytransfer.tasks.environments import Task

LEAST_STEPS = 200


def check_steps(steps: int) -> None:
    if not LEAST_STEPS <= steps <= MOST_TARGET_STEPS:
        raise InputError(
            f"steps should be from {LEAST_STEPS} to {MOST_TARGET_STEPS:,}, not {steps}"
        )


def budgeted_method(
    config: TransferExperiment, target: Task, steps: int, chooses_source: bool
) -> Method:
    """The method for `target`, with `steps` shared between random play and the agent's."""
    method = find_method(config.correspondence, config.loss, target.layout.pixels)
    random = method.random_steps(steps)
    budget = {"memory_steps": random, "selection_steps": steps - random}
    method = type(method)(with_defaults(config.correspondence, budget), config.loss)
    method.check(can_play=True, chooses_source=chooses_source)
    return method


@contextmanager
def in_this_process() -> Iterator[None]:
    """Leaves the caller's random numbers and torch's threads as they were."""
    threads = min(max((os.cpu_count() or 1) - 1, 1), 8)
    with torch.random.fork_rng(devices=[]), torch_threads(threads):
        keep_freed_memory()
        yield

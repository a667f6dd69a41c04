"""Acting with the values that a match run's best trial learned."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from raytransfer.analysis.statistics import Estimate, mean_interval
from raytransfer.config.schema import TaskConfig
from raytransfer.errors import InputError
from raytransfer.matching.cases import greedy_returns
from raytransfer.matching.library import Library
from raytransfer.runs.folder import RunFolder
from raytransfer.tasks.environments import Task
from raytransfer.tasks.seeds import derive_seed
from raytransfer.tasks.worlds import to_state


def raw_policy(folder: RunFolder) -> Callable[[Any], np.ndarray]:
    saved, task = _load(folder)
    with closing(task.make_env()) as env:
        space = env.observation_space

    def act(observations: Any) -> np.ndarray:
        states = np.array([to_state(space, one) for one in observations])
        outside = saved.basis.tabular and ((states < 0) | (states >= saved.basis.features)).any()
        if states.shape[1:] != (saved.basis.state_size,) or outside:
            raise InputError(f"observations must be a batch from {space}")
        return saved.basis.values(saved.weights[0], states).T

    return act


def evaluate(folder: RunFolder, episodes: int, seed: int, gif: Any) -> Estimate:
    if gif:
        raise InputError("a match run's tasks have no frames to record")
    saved, task = _load(folder)
    max_steps, seed = folder.config["learner"]["max_steps"], derive_seed(seed, "replay")
    with closing(task.make_env()) as env:
        returns = greedy_returns(env, saved.basis, saved.weights[0], episodes, max_steps, seed)
    return mean_interval(returns.tolist())


def _load(folder: RunFolder) -> tuple[Library, Task]:
    if "best_task" not in folder.summary:
        raise InputError(f"{folder.path} has not saved a policy yet")
    task = Task(TaskConfig(**folder.summary["best_task"]))
    return Library.from_arrays(folder.read_arrays("policy")), task
